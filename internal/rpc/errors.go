package rpc

import (
	"context"
	"crypto/x509"
	"errors"
	"net/http"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/parsec/parsec/internal/errcode"
	pb "github.com/parsec/parsec/proto/parsec/v1"
)

// The metadata of an error.
const (
	// CodeHeader holds its PARSEC_ code.
	CodeHeader = "Parsec-Code"
	// causeHeader holds the code of each error behind it.
	causeHeader = "Parsec-Cause"
)

func connectCodes() map[errcode.Code]connect.Code {
	return map[errcode.Code]connect.Code{
		errcode.Unavailable:     connect.CodeUnavailable,
		errcode.Overflow:        connect.CodeResourceExhausted,
		errcode.NotFound:        connect.CodeNotFound,
		errcode.Busy:            connect.CodeAborted,
		errcode.ConfigInvalid:   connect.CodeFailedPrecondition,
		errcode.InvalidArgument: connect.CodeInvalidArgument,
		errcode.AuthDenied:      connect.CodeUnauthenticated,
	}
}

// Error returns err, which is not nil, as a server sends it.
func Error(err error) *connect.Error {
	if ready, ok := errors.AsType[*connect.Error](err); ok && ready.Meta().Get(CodeHeader) != "" {
		return ready
	}
	if errcode.Of(err) == "" && errors.Is(err, context.Canceled) {
		return ErrorAs(connect.CodeCanceled, err)
	}
	if errors.Is(err, errcode.NoSink) {
		return ErrorAs(connect.CodeNotFound, err) // clients retry Unavailable for ever
	}
	return ErrorAs(connectCodes()[errcode.Of(errcode.Unavailable.Default(err))], err)
}

// ErrorAs is Error with a Connect code of the caller's choice.
func ErrorAs(code connect.Code, err error) *connect.Error {
	e := errorToWire(err)
	out := connect.NewError(code, errors.New(e.Code+": "+e.Message))
	out.Meta().Set(CodeHeader, e.Code)
	for _, cause := range e.Causes {
		out.Meta().Add(causeHeader, cause)
	}
	return out
}

// reply answers a unary call. Beside an error, a result that says anything
// travels as its detail.
func reply[T any, P message[T]](result P, err error) (*connect.Response[T], error) {
	if err == nil {
		return connect.NewResponse((*T)(result)), nil
	}
	out := Error(err)
	if proto.Size(result) > 0 {
		if detail, err := connect.NewErrorDetail(result); err == nil {
			out.AddDetail(detail)
		}
	}
	return nil, out
}

// received undoes reply. The result is never nil.
func received[T any, P message[T]](response *connect.Response[T], err error) (P, error) {
	if err == nil {
		return response.Msg, nil
	}
	partial := P(new(T))
	if failure, ok := errors.AsType[*connect.Error](err); ok && len(failure.Details()) > 0 {
		_ = proto.Unmarshal(failure.Details()[0].Bytes(), partial) // the error matters more
	}
	return partial, callerError(err)
}

// message is a pointer to a generated message.
type message[T any] interface {
	*T
	proto.Message
}

func errorToWire(err error) *pb.Error {
	own := errcode.Of(errcode.Unavailable.Default(err))
	e := &pb.Error{Code: string(own), Message: validText(err.Error()), Causes: []string{}}
	for code := range connectCodes() {
		if code != own && errors.Is(err, code) {
			e.Causes = append(e.Causes, string(code))
		}
	}
	slices.Sort(e.Causes)
	return e
}

// serverError is an error that a server reported.
type serverError struct {
	text    string
	matches []error // its own code first
}

func (e *serverError) Error() string   { return e.text }
func (e *serverError) Unwrap() []error { return e.matches }

func errorFromWire(e *pb.Error) *serverError {
	out := &serverError{text: e.Message, matches: []error{errcode.Code(e.Code)}}
	for _, cause := range e.Causes {
		out.matches = append(out.matches, errcode.Code(cause))
	}
	return out
}

// callerError turns a client's error into the one that the service itself would have returned.
func callerError(err error) error {
	failure, ok := errors.AsType[*connect.Error](err)
	if !ok {
		return err
	}
	code := failure.Meta().Get(CodeHeader)
	switch {
	case code != "":
		text := strings.TrimPrefix(failure.Message(), code+": ")
		out := errorFromWire(&pb.Error{Code: code, Message: text, Causes: failure.Meta().Values(causeHeader)})
		if failure.Code() == connect.CodeCanceled {
			out.matches = append(out.matches, context.Canceled)
		}
		return out
	case errcode.Of(err) != "", errors.Is(err, context.Canceled):
		return failure.Unwrap()
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return errcode.Unavailable.Errorf("calling the server: %w; name its certificate, or its authority's, with --ca-file", failure.Unwrap())
	case errors.As(err, new(x509.HostnameError)):
		return errcode.Unavailable.Errorf("calling the server: %w; give --server a name that its certificate has", failure.Unwrap())
	case errors.Is(err, http.ErrSchemeMismatch):
		return errcode.Unavailable.Errorf("the server does not use TLS; start --server with http://")
	case failure.Code() == connect.CodeInvalidArgument:
		return errcode.InvalidArgument.Errorf("the server could not read the request: %w", failure.Unwrap())
	case failure.Code() == connect.CodeUnimplemented:
		return errcode.Unavailable.Errorf("no Parsec server of this version answers there (%w); check the address and its path", failure.Unwrap())
	}
	return errcode.Unavailable.Errorf("calling the server: %w", failure.Unwrap())
}
