package admin

import (
	"math"
	"mime"
	"net/http"
	"strings"

	"connectrpc.com/connect"

	"github.com/parsec/parsec/admin/internal/auth"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/rpc"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/proto/parsec/v1/parsecv1connect"
)

const rpcPrefix = "/" + parsecv1connect.ParsecServiceName + "/"

// shape is what a method's request carries.
type shape int

const (
	query    shape = iota // a few fields
	messages              // one message or more, or many ids
	upload                // an import, which is not kept in memory
	control               // an Interrupt, which must get through to a busy server
)

type policy struct {
	roles auth.Role
	shape shape
}

// policyOf gives no role to a method that it does not name.
func policyOf(method string) policy {
	switch method {
	case "Status", "DlqList", "DlqCount", "DlqCauses", "DlqShow", "Find", "History", "Deliveries", "Tenants":
		return policy{auth.Readers, query}
	case "Publish", "Enqueue", "PublishBatch":
		return policy{auth.Publishers, messages}
	case "DlqReplay", "Cancel", "SendNow":
		return policy{auth.Managers, messages}
	case "DlqDiscard", "DlqReplayAll", "DlqDiscardAll", "DlqReplayAllStream", "DlqDiscardAllStream", "DlqExport",
		"CancelAll", "SendNowAll", "CancelAllStream", "SendNowAllStream", "Pause", "Resume", "Erase":
		return policy{auth.Managers, query}
	case "Backup", "RestoreProgress":
		return policy{auth.Managers, query}
	case "DlqImport", "Restore":
		return policy{auth.Managers, upload}
	case "Limits":
		return policy{auth.Anyone, query}
	case "Interrupt":
		return policy{auth.Publishers, control}
	}
	return policy{}
}

// rpcHandler checks a call's token and size before any of its body is read.
type rpcHandler struct {
	svc     service.Service
	tokens  *auth.Tokens
	queue   *dlq.Queue
	opts    *Options
	methods http.Handler
}

func newRPC(svc service.Service, tokens *auth.Tokens, queue *dlq.Queue, opts *Options) *rpcHandler {
	options := connect.WithHandlerOptions(
		rpc.Codecs(), boundedGzip(),
		connect.WithCompressMinBytes(math.MaxInt), // compressing a page costs more than reading it
		connect.WithConditionalHandlerOptions(func(spec connect.Spec) []connect.HandlerOption {
			if spec.StreamType == connect.StreamTypeClient {
				return []connect.HandlerOption{connect.WithReadMaxBytes(uploadMessageBytes)}
			}
			return nil // limitBody bounds the whole request
		}),
	)
	methods := http.NewServeMux()
	methods.Handle(parsecv1connect.NewParsecServiceHandler(rpc.Serve(svc), options))
	methods.Handle(parsecv1connect.NewBackupServiceHandler(rpc.ServeBackups(svc), options))
	return &rpcHandler{svc: svc, tokens: tokens, queue: queue, opts: opts, methods: methods}
}

func (h *rpcHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	method := strings.TrimPrefix(strings.TrimPrefix(r.URL.Path, rpcPrefix), backupPrefix)
	policy := policyOf(method)
	caller, err := h.tokens.Identify(r)
	if err == nil && policy.roles == 0 {
		err = rpc.ErrorAs(connect.CodeUnimplemented, errcode.InvalidArgument.Errorf("there is no method %.64q", method))
	}
	if err == nil {
		err = permit(caller.Role, policy.roles, method)
	}
	if err != nil {
		refuse(w, r, err)
		return
	}
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	enveloped := strings.HasPrefix(mediaType, "application/connect+") || strings.HasPrefix(mediaType, "application/grpc")
	next := h.methods
	switch {
	case r.Method != http.MethodPost:
		err = errcode.InvalidArgument.Errorf("%s is called with POST", method)
	case enveloped:
	case method == "Restore":
		next = http.HandlerFunc(h.plainRestore)
	case method == "Backup" && mediaType == "application/json":
		next = http.HandlerFunc(h.plainBackup)
	case policy.shape == upload:
		next = http.HandlerFunc(h.plainImport)
	case method == "DlqExport" && mediaType == "application/json":
		next = http.HandlerFunc(h.plainExport)
	case mediaType != "application/json" && mediaType != "application/proto":
		err = errcode.InvalidArgument.Errorf(`the content type is %.64q; send "Content-Type: application/json"`, mediaType)
	}
	if err != nil {
		refuse(w, r, err)
		return
	}
	body, err := h.limitBody(r, policy.shape, strings.HasSuffix(mediaType, "json"))
	if err != nil {
		refuse(w, r, err)
		return
	}
	r = r.WithContext(withBody(auth.With(r.Context(), caller), body))
	r.Body = body
	next.ServeHTTP(w, r)
}

func permit(role, allowed auth.Role, what string) error {
	if role.In(allowed) {
		return nil
	}
	return forbidden("the %s token may not use %s", role, what)
}

// refuse answers with err, in the request's own protocol.
func refuse(w http.ResponseWriter, r *http.Request, err error) {
	out := rpc.Error(err)
	if out.Code() == connect.CodeUnauthenticated {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	closeIfUnread(w, r)
	_ = connect.NewErrorWriter().Write(w, r, out) // it fails only if the client has gone
}

// closeIfUnread keeps a refusal from waiting for the request's body.
func closeIfUnread(w http.ResponseWriter, r *http.Request) {
	if r.ProtoMajor == 1 && r.ContentLength != 0 {
		w.Header().Set("Connection", "close")
	}
}
