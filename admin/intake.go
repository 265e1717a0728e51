package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/parsec/parsec/admin/internal/auth"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/rpc"
	"github.com/parsec/parsec/internal/service"
)

const intakePrefix = "/v1/send/"

// intake enqueues plain HTTP requests. Like RPC, it checks a request's token and
// size before it reads any of the body.
type intake struct {
	svc          service.Service
	tokens       *auth.Tokens
	maxBodyBytes int64
	idHeaders    atomic.Pointer[map[string]string]
	// dropCookies is set if a cookie may sign in, through Options.Authenticate.
	dropCookies bool
}

func (in *intake) setIDHeaders(bySink map[string]string) {
	bySink = maps.Clone(bySink)
	in.idHeaders.Store(&bySink)
}

func (in *intake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		refuseIntake(w, r, statusError{errcode.InvalidArgument.Errorf("a message is sent with POST"), http.StatusMethodNotAllowed})
		return
	}
	result, err := in.enqueue(r)
	if err != nil {
		refuseIntake(w, r, err)
		return
	}
	writeJSON(w, http.StatusAccepted, struct {
		Outcome   dlq.Outcome `json:"outcome"`
		MessageID string      `json:"message_id"`
	}{result.Outcome, result.MessageID})
}

func (in *intake) enqueue(r *http.Request) (none service.Published, _ error) {
	_, password, _ := r.BasicAuth()
	token := strings.TrimSpace(cmp.Or(auth.Bearer(r.Header), password))
	if token == "" {
		return none, errcode.AuthDenied.Errorf(`a token is required: send "Authorization: Bearer TOKEN", or give it as the password in the URL`)
	}
	caller, err := in.tokens.Holder(token)
	if err == nil {
		err = permit(caller.Role, auth.Publishers, intakePrefix)
	}
	if err != nil {
		return none, err
	}
	to := service.Target{Sink: strings.TrimSuffix(strings.TrimPrefix(r.URL.Path, intakePrefix), "/"), Async: true}
	m, sendAt, err := readHeaders(r.Header, token, (*in.idHeaders.Load())[to.Sink], in.dropCookies)
	if err != nil {
		return none, err
	}
	if !sendAt.IsZero() {
		to.SendAt = []time.Time{sendAt}
	}
	if m.Body, err = in.readBody(r); err != nil {
		return none, err
	}
	return in.svc.Publish(auth.With(r.Context(), caller), to, m)
}

// readBody leaves a compressed body as it is.
func (in *intake) readBody(r *http.Request) (data []byte, err error) {
	body := &limitedBody{
		ReadCloser: r.Body, limit: in.maxBodyBytes, setting: bodySetting,
		usage: usageOf(r.Context()), running: r.ContentLength < 0,
	}
	if r.ContentLength > body.limit {
		return nil, statusError{body.tooLarge(), http.StatusRequestEntityTooLarge}
	}
	if err := body.usage.charge(callBytes + max(r.ContentLength, 0)); err != nil {
		return nil, err
	}
	if body.running {
		data, err = io.ReadAll(body)
	} else {
		data = make([]byte, r.ContentLength)
		_, err = io.ReadFull(body, data)
	}
	switch {
	case body.read > body.limit:
		return nil, statusError{err, http.StatusRequestEntityTooLarge}
	case err != nil && errcode.Of(err) == "" && connect.CodeOf(err) == connect.CodeUnknown:
		return nil, errcode.InvalidArgument.Errorf("the body did not arrive whole: %w", err)
	}
	return data, err
}

// statusError is a refusal for which plain HTTP has a status, and RPC has none.
type statusError struct {
	error
	status int
}

func (e statusError) Unwrap() error { return e.error }

// refuseIntake answers as RPC does in JSON. The request's Content-Type is the
// message's, so it must not choose the protocol: gRPC refuses with a 200.
func refuseIntake(w http.ResponseWriter, r *http.Request, err error) {
	out := rpc.Error(err)
	status := cmp.Or(map[connect.Code]int{
		connect.CodeInvalidArgument:   http.StatusBadRequest,
		connect.CodeUnauthenticated:   http.StatusUnauthorized,
		connect.CodePermissionDenied:  http.StatusForbidden,
		connect.CodeNotFound:          http.StatusNotFound,
		connect.CodeDeadlineExceeded:  http.StatusRequestTimeout,
		connect.CodeResourceExhausted: http.StatusTooManyRequests,
	}[out.Code()], http.StatusServiceUnavailable)
	if own, ok := errors.AsType[statusError](err); ok {
		status = own.status
	}
	maps.Copy(w.Header(), out.Meta())
	if status == http.StatusUnauthorized { // some senders give their password only when asked for it
		w.Header()["Www-Authenticate"] = []string{`Basic realm="parsec"`, "Bearer"}
	}
	closeIfUnread(w, r)
	writeJSON(w, status, struct {
		Code    connect.Code `json:"code"`
		Message string       `json:"message"`
	}{out.Code(), out.Message()})
}

func writeJSON[T any](w http.ResponseWriter, status int, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // it fails only if the client has gone
}
