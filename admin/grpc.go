package admin

import (
	"context"
	"fmt"
	"net/http"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"connectrpc.com/grpcreflect"

	"github.com/parsec/parsec/admin/internal/auth"
	"github.com/parsec/parsec/proto/parsec/v1/parsecv1connect"
)

// standardRequestBytes bounds a request for health or reflection, which has one name in it.
const standardRequestBytes = 4 << 10

// addStandardServices adds gRPC's health check, which like /readyz needs no token, and its reflection.
func (h *Handler) addStandardServices(status statusFunc) {
	small := connect.WithReadMaxBytes(standardRequestBytes)
	h.mux.Handle(grpchealth.NewHandler(healthChecker{status}, small))

	addReflection := func(prefix string, handler http.Handler) {
		h.mux.Handle(prefix, h.tracked(requiring(h.tokens, auth.Anyone, "reflection", handler), refuse))
	}
	reflector := grpcreflect.NewStaticReflector(parsecv1connect.ParsecServiceName, parsecv1connect.BackupServiceName, grpchealth.HealthV1ServiceName)
	addReflection(grpcreflect.NewHandlerV1(reflector, small))
	addReflection(grpcreflect.NewHandlerV1Alpha(reflector, small))
}

type healthChecker struct{ status statusFunc }

func (c healthChecker) Check(_ context.Context, r *grpchealth.CheckRequest) (*grpchealth.CheckResponse, error) {
	switch {
	case r.Service != "" && r.Service != parsecv1connect.ParsecServiceName && r.Service != parsecv1connect.BackupServiceName:
		return nil, connect.NewError(connect.CodeNotFound, fmt.Errorf("there is no service %.64q", r.Service))
	case c.status(readyFor).Healthy:
		return &grpchealth.CheckResponse{Status: grpchealth.StatusServing}, nil
	}
	return &grpchealth.CheckResponse{Status: grpchealth.StatusNotServing}, nil
}
