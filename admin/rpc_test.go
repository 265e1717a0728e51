package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/rpc"
	"github.com/parsec/parsec/internal/service"
	pb "github.com/parsec/parsec/proto/parsec/v1"
	"github.com/parsec/parsec/proto/parsec/v1/parsecv1connect"
	"github.com/parsec/parsec/sink"
)

func rpcMethods() (names []string) {
	methods := pb.File_parsec_v1_parsec_proto.Services().Get(0).Methods()
	for i := range methods.Len() {
		names = append(names, string(methods.Get(i).Name()))
	}
	return names
}

func TestOperatingWithCurl(t *testing.T) {
	r := newRig(t)
	call := func(method, body string, want ...string) answer {
		t.Helper()
		a := r.curl(rigToken, method, body)
		if r.expect(a, 200, want...); strings.Contains(a.text, "null") {
			t.Errorf("%s wrote null: %s", method, a.text)
		}
		return a
	}
	call("Status", "", `"dlq_backend":"memory"`, `"healthy":true`, `"count":0`)
	call("DlqCount", `{"sink":"orders"}`, `{"sink":"orders","count":0}`)
	call("DlqList", `{"sink":"orders"}`, `"items":[]`)
	call("DlqCauses", `{}`, `"causes":[]`)
	call("Publish", `{"sink":"orders","body":"<héllo>","recipient":{"address":"ada@example.com"},"message_id":"m1"}`, `"outcome":"dead_lettered"`, `"attempts":1`)
	call("Enqueue", "\ufeff{\"sink\":\"orders\",\r\n\"body\":\"later\"}\r\n", `"outcome":"queued"`, `"attempts":0`)
	call("PublishBatch", `{"sink":"orders","messages":[{"body_base64":"/w=="}]}`, `"results":[{"outcome":"dead_lettered"`)
	call("DlqList", `{"sink":"orders","limit":5,"filter":{"since":"2h"}}`,
		`"subject":"","body":"<héllo>"`, `"subject":"","body_base64":"/w=="`, `"last_error":"503 try later"`, `"message_id":"m1"`, `"headers":{}`)
	call("DlqCount", `{"sink":"orders","outbox":true}`, `"count":1}`)

	id := r.park(sink.Message{Subject: "old", Body: []byte("wrong")})
	call("DlqShow", `{"id":"`+id+`"}`, `"body":"wrong"`, `"lineage":[]`)
	export := call("DlqExport", `{"sink":"orders"}`)
	call("DlqDiscard", `{"id":"`+id+`"}`, `"discarded":1`)
	r.expect(r.curl(rigToken, "DlqImport?dry_run=true", export.text), 200, `"total":3`)
	r.expect(r.curl(rigToken, "DlqImport?merge=true", export.text, "Content-Type", "application/x-www-form-urlencoded"), 200, `"imported":1,"skipped":2`)

	r.up.Store(true)
	id = r.park(sink.Message{Subject: "old", Body: []byte("wrong")})
	call("DlqReplay", `{"id":"`+id+`","edit":{"subject":"","body":"right"}}`, `"outcome":"delivered"`)
	if r.mu.Lock(); r.last.Subject != "" || string(r.last.Body) != "right" {
		t.Errorf("the edit sent %+v", r.last)
	}
	r.mu.Unlock()
	call("DlqReplayAll", `{"sink":"orders","filter":{"recipient":"ada*"},"rate":0}`, `"matched":1,"done":1,"delivered":1,"failed":0`)
	call("DlqDiscardAll", `{"sink":"orders","all":true}`, `"discarded":2`)
	if actor := r.lastAudit().Actor; actor != "token:management" {
		t.Errorf("the audit names %q", actor)
	}
}

func TestLargestBodyFitsWithEveryByteEscaped(t *testing.T) {
	r := newRig(t)
	r.expect(r.curl(rigToken, "Publish", `{"sink":"orders","body":"`+strings.Repeat(`\u0000`, rigBodyBytes)+`"}`), 200, "dead_lettered")
}

func TestBadRequestsChangeNothing(t *testing.T) {
	r := newRig(t)
	r.parkMany(1)
	r.up.Store(true)
	for _, c := range [][3]string{
		{"DlqDiscardAll", `{"sink":"orders"}`, "needs a filter"},
		{"DlqDiscardAll", `{"sink":"orders","filter":{}}`, "needs a filter"},
		{"DlqDiscardAll", `{"sink":"orders","all":true,"dryrun":true}`, "dryrun"},
		{"DlqDiscardAll", `{"sink":"orders","filter":{"error":"503","serach":"x"}}`, "serach"},
		{"DlqDiscardAll", `{"sink":"orders","filter":{"until":"01/02/2099"}}`, "could be"},
		{"DlqReplayAll", `{"sink":"orders","all":true,"rate":-1}`, "0 for unlimited"},
		{"DlqReplayAll", `{"sink":"orders","all":true,"rate":"NaN"}`, "rate"},
		{"Publish", `{"sink":"orders","body":"a","body_base64":"YQ=="}`, "keep one"},
		{"Publish", "{\"sink\":\"orders\",\"body\":\"\xff\"}", "UTF-8"},
		{"Publish", `{"sink":"orders","body":{"a":1}}`, "body"},
		{"PublishBatch", `{"sink":"orders","messages":[{"sink":"stuck"}]}`, "message 1"},
		{"DlqImport?force=true", "", "merge=true"},
		{"DlqExport", `{"snk":"orders"}`, "snk"},
	} {
		r.refused(r.curl(rigToken, c[0], c[1]), 400, parsec.ErrInvalidArgument, c[2])
	}
	r.refused(r.curl(rigToken, "Status", "{}", "Content-Type", "application/x-www-form-urlencoded"), 400, parsec.ErrInvalidArgument, "Content-Type: application/json")
	r.refused(r.curl(rigToken, "DlqShow", `{"id":"1-1"}`), 404, parsec.ErrDLQNotFound)
	r.refused(r.curl(rigToken, "Nothing", `{}`), 501, parsec.ErrInvalidArgument)
	if r.count() != 1 || r.sent.Load() != 0 {
		t.Errorf("%d items are left, and %d were sent", r.count(), r.sent.Load())
	}
}

func TestAbsentRateIsPacedAndZeroIsNot(t *testing.T) {
	var rates []float64
	server := rpc.Serve(rateSpy{rates: &rates})
	for _, rate := range []*float64{nil, new(0.0), new(7.0)} {
		if _, err := server.DlqReplayAll(t.Context(), connect.NewRequest(&pb.BulkRequest{Rate: rate})); err != nil {
			t.Fatal(err)
		}
	}
	if want := []float64{0, dlq.Unlimited, 7}; !slices.Equal(rates, want) { // the library reads 0 as its default
		t.Errorf("the library got rates %v, want %v", rates, want)
	}
}

type rateSpy struct {
	service.Service
	rates *[]float64
}

func (s rateSpy) ReplayAll(_ context.Context, b dlq.Bulk) (dlq.Summary, error) {
	*s.rates = append(*s.rates, b.Rate)
	return dlq.Summary{}, nil
}

func TestRoles(t *testing.T) {
	r := newRig(t)
	allowed := map[string][]string{
		rigToken:     rpcMethods(),
		rigReader:    {"Status", "Limits", "DlqList", "DlqCount", "DlqCauses", "DlqShow", "Find", "History", "Deliveries", "Tenants"},
		rigPublisher: {"Limits", "Publish", "Enqueue", "PublishBatch", "Interrupt"},
	}
	for _, method := range rpcMethods() {
		for token, methods := range allowed {
			a := r.curl(token, method, "{}")
			if !slices.Contains(methods, method) {
				r.refused(a, 403, parsec.ErrAuthDenied)
			} else if a.status == 401 || a.status == 403 || a.status == 501 {
				t.Errorf("%s with %s: %+v", method, token, a)
			}
		}
		for _, token := range []string{"", "wrong", rigToken + "x", rigToken[:5]} {
			r.refused(r.curl(token, method, "{}"), 401, parsec.ErrAuthDenied)
		}
	}
	r.refused(r.get("/metrics", ""), 401, parsec.ErrAuthDenied)
	r.refused(r.get("/metrics", rigPublisher), 403, parsec.ErrAuthDenied)

	for _, opts := range []Options{{}, {Token: " "}, {Token: "s3cret", ReadOnlyToken: "s3cret"}, {Token: "s3cret\nb"}, {Token: "a", MaxSends: -1}} {
		if _, err := New(r.p, opts); !errors.Is(err, parsec.ErrConfigInvalid) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("New(%+v) = %v", opts, err)
		}
	}
}

func TestGRPC(t *testing.T) {
	r := newRig(t)
	r.parkMany(3)
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	client := parsecv1connect.NewParsecServiceClient(&http.Client{Transport: transport}, r.url, connect.WithGRPC(), connect.WithSendGzip())
	bulk := func(token string, in *pb.BulkRequest) (last *pb.BulkProgress, _ error) {
		req := connect.NewRequest(in)
		req.Header().Set("Authorization", "Bearer "+token)
		stream, err := client.DlqDiscardAllStream(t.Context(), req)
		r.check(err)
		defer stream.Close()
		for stream.Receive() {
			last = stream.Msg()
		}
		return last, stream.Err()
	}

	_, err := bulk(rigReader, &pb.BulkRequest{Sink: "orders", All: true})
	if failure, _ := errors.AsType[*connect.Error](err); connect.CodeOf(err) != connect.CodePermissionDenied || failure.Meta().Get(rpc.CodeHeader) != "PARSEC_AUTH_DENIED" {
		t.Errorf("a read-only token: %v", err)
	}
	for _, number := range []protowire.Number{99, 4} { // one unknown, and one of another type
		filter := &pb.Filter{Reason: "exhausted"}
		filter.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), 1))
		if _, err := bulk(rigToken, &pb.BulkRequest{Sink: "orders", Filter: filter}); connect.CodeOf(err) != connect.CodeInvalidArgument || r.count() != 3 {
			t.Errorf("field %d in a filter: %v, and %d items are left", number, err, r.count())
		}
	}
	if last, err := bulk(rigToken, &pb.BulkRequest{Sink: "orders", All: true}); err != nil || !last.Final || last.Summary.Discarded != 3 {
		t.Errorf("got %v, %v", last, err)
	}
}

func TestBulkRunStopsWhenItsClientGoesAway(t *testing.T) {
	r := newRig(t)
	r.parkMany(1000)
	r.up.Store(true)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		r.until("the run begins", func() bool { return r.sent.Load() > 0 })
	}()
	_, err := r.request(ctx, http.MethodPost, rpcPrefix+"DlqReplayAll", rigToken, strings.NewReader(`{"sink":"orders","all":true,"rate":5}`))
	if !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	r.until("the run stops", func() bool { return r.lastAudit().Outcome == "stopped" })
}

func TestCloseAnswersTheCallsInHand(t *testing.T) {
	r := newRig(t)
	closed := make(chan error)
	go func() {
		r.until("the send begins", func() bool { return r.waiting.Load() == 1 })
		closed <- r.handler.Close()
	}()
	r.expect(r.curl(rigToken, "Publish", `{"sink":"stuck"}`), 200, `"outcome":"dead_lettered"`, `"reason":"interrupted"`)
	r.check(<-closed)
	r.refused(r.curl(rigToken, "Status", ""), 503, parsec.ErrSinkUnavailable)
	r.expect(r.get("/readyz", ""), 503)
}

func TestNoReplyHoldsASecret(t *testing.T) {
	leaky := sink.Func("leaky", func(_ context.Context, m sink.Message) error {
		return fmt.Errorf("POST %s with %s failed", m.Recipient["url"], m.Headers["Authorization"])
	})
	r := newRig(t, func(o *parsec.Options, _ *Options) { o.Sinks = append(o.Sinks, leaky) })
	const message = `"headers":{"Authorization":"Bearer header-s3cret"},"recipient":{"url":"https://example.com/path-s3cret"}`
	replies := []answer{
		r.curl(rigToken, "Publish", `{"sink":"leaky",`+message+`}`),
		r.curl(rigToken, "PublishBatch", `{"sink":"leaky","messages":[{`+message+`}]}`),
		r.curl(rigToken, "Enqueue", `{"sink":"leaky",`+message+`}`),
	}
	page, err := r.p.DLQ().List(t.Context(), "leaky", dlq.ListOptions{})
	r.check(err)
	item := `{"id":"` + page.Items[0].ID + `"}`
	for _, c := range [][2]string{
		{"DlqReplay", item}, {"DlqShow", item}, {"DlqList", `{"sink":"leaky"}`}, {"DlqList", `{"sink":"leaky","outbox":true}`},
		{"DlqCauses", ""}, {"DlqReplayAll", `{"sink":"leaky","all":true}`}, {"Status", ""},
	} {
		replies = append(replies, r.curl(rigToken, c[0], c[1]))
	}
	replies = append(replies, r.get("/metrics", rigToken), r.get("/readyz", rigToken))
	for _, a := range replies {
		r.expect(a, 200)
	}
	for _, a := range append(replies, r.curl("wrong-s3cret", "Status", ""), r.curl(rigReader, "DlqExport", "")) {
		if text := fmt.Sprint(a, asJSON(r.lastAudit())); strings.Contains(text, "s3cret") {
			t.Errorf("a secret is in %s", text)
		}
	}
	r.expect(r.curl(rigToken, "DlqExport", ""), 200, "header-s3cret", "path-s3cret")
}

func TestManualNamesEveryMethod(t *testing.T) {
	manual, err := os.ReadFile("../docs/rpc.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, method := range rpcMethods() {
		if !strings.Contains(string(manual), "`"+method+"`") {
			t.Errorf("docs/rpc.md does not name %s", method)
		}
	}
}

func TestDialRefusesAnEmptyPort(t *testing.T) {
	if _, err := rpc.Dial("http://parsec.invalid:", rigToken, ""); !errors.Is(err, parsec.ErrConfigInvalid) {
		t.Errorf("got %v", err)
	}
}

func TestPublishReportsTheSinksOwnError(t *testing.T) {
	r := newRig(t, func(p *parsec.Options, _ *Options) {
		p.Sinks = append(p.Sinks, sink.Func("echo", func(_ context.Context, m sink.Message) error {
			return errors.New("401 bad key " + m.Headers["X-Api-Key"])
		}))
	})
	const want = `"last_error":"401 bad key ***"`
	r.expect(r.curl(rigToken, "Publish", `{"sink":"echo","headers":{"X-Api-Key":"hunter22"}}`), 200, want)
	r.expect(r.curl(rigToken, "DlqList", `{"sink":"echo"}`), 200, want)
}

// Clients retry a 503 for ever.
func TestAnUnknownSinkIsNotFound(t *testing.T) {
	r := newRig(t)
	for _, method := range []string{"Publish", "Enqueue", "PublishBatch", "DlqList", "DlqCount", "DlqCauses", "DlqExport"} {
		r.refused(r.curl(rigToken, method, `{"sink":"ordres"}`), 404, parsec.ErrSinkUnavailable, "ordres")
	}
	for _, method := range []string{"DlqReplayAll", "DlqDiscardAll"} {
		r.refused(r.curl(rigToken, method, `{"sink":"ordres","all":true}`), 404, parsec.ErrSinkUnavailable, "ordres")
	}
	_, err := r.dial(rigToken).Publish(t.Context(), service.Target{Sink: "ordres"}, sink.Message{})
	if !errors.Is(err, parsec.ErrSinkUnavailable) || errors.Is(err, parsec.ErrDLQNotFound) {
		t.Errorf("the client got %v", errcode.Line(err))
	}
}
