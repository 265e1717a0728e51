package admin

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"connectrpc.com/grpcreflect"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin/internal/auth"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// signIn returns the Cookie header of a console session.
func (r *rig) signIn(token string) string {
	request, w := httptest.NewRequest(http.MethodPost, "/sign-in", strings.NewReader("token="+token)), httptest.NewRecorder()
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	r.handler.ServeHTTP(w, request)
	cookie, _, _ := strings.Cut(w.Header().Get("Set-Cookie"), ";")
	return cookie
}

// page follows redirects, so a stranger gets the sign-in form.
func (r *rig) page(path string, header ...string) answer {
	r.t.Helper()
	a, err := r.request(r.t.Context(), http.MethodGet, path, "", nil, header...)
	r.check(err)
	return a
}

const signInForm = `name="token"`

func TestAReloadEndsARemovedTokenAtOnce(t *testing.T) {
	ada, bob := Token{Name: "ada", Token: "ada-s3cret", Role: RoleManagement}, Token{Name: "bob", Token: "bob-s3cret", Role: RoleManagement}
	r := newRig(t, func(_ *parsec.Options, o *Options) { *o = Options{Tokens: []Token{ada, bob}} })
	adaSession, bobSession := r.signIn(ada.Token), r.signIn(bob.Token)
	r.expect(r.curl(ada.Token, "DlqDiscard", `{"id": "`+r.park(sink.Message{})+`"}`), 200)
	if actor := r.lastAudit().Actor; actor != "token:ada" {
		t.Errorf("the audit trail has %q", actor)
	}

	for _, bad := range [][]Token{
		nil, {bob, {Name: "eve", Token: bob.Token, Role: RoleRead}}, {{Name: "eve", Token: "s3cret", Role: "root"}},
		{{Token: "s3cret", Role: RoleRead}}, {{Name: "eve", Token: "s3cret", Role: RoleRead, Sinks: []string{}}},
	} {
		if err := r.handler.Reload(Options{Tokens: bad}); !errors.Is(err, errcode.ConfigInvalid) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%v: got %v", bad, err)
		}
	}
	r.expect(r.page("/", "Cookie", adaSession), 200, "Overview")

	bob.Role = RoleRead
	r.check(r.handler.Reload(Options{Tokens: []Token{bob}}))
	r.refused(r.curl(ada.Token, "Status", "{}"), 401, errcode.AuthDenied)
	r.refused(r.send("orders", ada.Token, nil), 401, errcode.AuthDenied)
	r.expect(r.page("/", "Cookie", adaSession), 200, signInForm)
	r.expect(r.page("/", "Cookie", bobSession), 200, "Overview", "read-only")
}

func TestAReloadChangesMaxSends(t *testing.T) {
	r := newRig(t)
	go func() {
		_, _ = r.request(t.Context(), http.MethodPost, rpcPrefix+"Publish", rigToken, strings.NewReader(`{"sink": "stuck"}`))
	}()
	r.until("a send waits", func() bool { return r.waiting.Load() == 1 })
	r.check(r.handler.Reload(Options{Token: rigToken, MaxSends: 1}))
	r.refused(r.curl(rigToken, "Publish", `{"sink": "orders"}`), 429, errcode.Unavailable, "limit of 1 sends")
	r.check(r.handler.Reload(Options{Token: rigToken}))
	r.expect(r.curl(rigToken, "Publish", `{"sink": "orders"}`), 200)
}

func TestAnApplicationSignsInItsUsers(t *testing.T) {
	r := newRig(t, func(_ *parsec.Options, o *Options) {
		*o = Options{Authenticate: func(r *http.Request) (string, Role) { return "ada", Role(r.Header.Get("X-Role")) }}
	})
	discard := `{"id": "` + r.park(sink.Message{}) + `"}`
	r.expect(r.page("/", "X-Role", "read"), 200, "Overview")
	r.expect(r.page("/metrics", "X-Role", "read"), 200, "parsec_store_up")
	for _, role := range []string{"", "publish", "root"} {
		r.expect(r.page("/", "X-Role", role), 200, signInForm)
	}
	r.refused(r.curl("", "DlqDiscard", discard), 401, errcode.AuthDenied)
	r.refused(r.curl("", "DlqDiscard", discard, "X-Role", "read"), 403, errcode.AuthDenied)
	r.refused(r.curl("", "DlqDiscard", discard, "X-Role", "management", "Sec-Fetch-Site", "cross-site"), 401, errcode.AuthDenied, "another site")
	r.refused(r.send("orders", "", nil, "X-Role", "management"), 401, errcode.AuthDenied)
	r.expect(r.curl("the-applications-own", "DlqDiscard", discard, "X-Role", "management"), 200)
	if actor := r.lastAudit().Actor; actor != "user:ada" {
		t.Errorf("the audit trail has %q", actor)
	}
}

func TestGRPCHealthAndReflection(t *testing.T) {
	health := func(r *rig, body string) answer {
		a, err := r.request(t.Context(), http.MethodPost, "/grpc.health.v1.Health/Check", "", strings.NewReader(body))
		r.check(err)
		return a
	}
	r := newRig(t)
	r.expect(health(r, `{"service": "parsec.v1.ParsecService"}`), 200, "STATUS_SERVING")
	r.expect(health(r, `{"service": "other"}`), 404)
	sick := newRig(t, func(_ *parsec.Options, o *Options) {
		o.Reporters = map[string]Reporter{"relay": func(context.Context) Report { return Report{} }}
	})
	r.expect(health(sick, "{}"), 200, "NOT_SERVING")

	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	describe := func(token string) error {
		client := grpcreflect.NewClient(&http.Client{Transport: transport}, r.url, connect.WithGRPC())
		stream := client.NewStream(t.Context(), grpcreflect.WithRequestHeaders(http.Header{"Authorization": {"Bearer " + token}}))
		defer stream.Close()
		names, err := stream.ListServices()
		for _, name := range names {
			_, failure := stream.FileContainingSymbol(name)
			err = errors.Join(err, failure)
		}
		if err == nil && len(names) != 3 {
			t.Errorf("the services are %v", names)
		}
		return err
	}
	r.check(describe(rigPublisher))
	if err := describe("wrong"); connect.CodeOf(err) != connect.CodeUnauthenticated {
		t.Errorf("with no valid token: %v", err)
	}
}

func TestAReloadEndsOnlyTheRunsOfATokenThatLosesARight(t *testing.T) {
	ada := Token{Name: "ada", Token: "ada-s3cret", Role: RoleManagement}
	limited, reader := ada, ada
	limited.Sinks, reader.Role = []string{"orders"}, RoleRead
	for _, after := range [][]Token{nil, {limited}, {reader}} {
		r := newRig(t, func(_ *parsec.Options, o *Options) { o.Tokens = []Token{ada} })
		for range 2 {
			_, err := r.p.DLQ().Park(t.Context(), "stuck", sink.Message{}, dlq.Failure{Reason: retrier.Exhausted, Attempts: 1, Error: "503"})
			r.check(err)
		}
		manager, err := r.handler.tokens.Holder(rigToken)
		r.check(err)
		kept, stop := auth.UntilRevoked(auth.With(t.Context(), manager))
		ended := make(chan answer, 1)
		go func() {
			a, _ := r.request(t.Context(), http.MethodPost, rpcPrefix+"DlqReplayAll", ada.Token, strings.NewReader(`{"sink": "stuck", "all": true}`))
			ended <- a
		}()
		r.until("a replay waits", func() bool { return r.waiting.Load() > 0 })
		r.check(r.handler.Reload(Options{Token: rigToken, Tokens: after}))
		r.expect(<-ended, 200, "interrupted")
		r.check(kept.Err())
		stop()
	}
}
