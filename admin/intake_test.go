package admin

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/connheader"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/webhooksink"
)

func (r *rig) send(sinkName, token string, body io.Reader, header ...string) answer {
	r.t.Helper()
	a, err := r.request(r.t.Context(), http.MethodPost, intakePrefix+sinkName, token, body, header...)
	r.check(err)
	return a
}

func (r *rig) enqueued() []dlq.Item {
	r.t.Helper()
	page, err := r.dial(rigToken).List(r.t.Context(), service.Selection{Sink: "orders", Outbox: true}, 0, "")
	r.check(err)
	return page.Items
}

func TestARequestReachesTheReceiverAsItWasSent(t *testing.T) {
	type request struct {
		header http.Header
		body   []byte
	}
	arrived := make(chan request, 1)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		arrived <- request{r.Header, body}
	}))
	defer receiver.Close()
	hook, err := webhooksink.New("hook", webhooksink.Config{URL: receiver.URL})
	if err != nil {
		t.Fatal(err)
	}
	defer hook.Close()
	r := newRig(t, func(p *parsec.Options, _ *Options) { p.Sinks, p.NoWorkers = []sink.Sink{hook}, false })

	body := []byte("\x1f\x8b not what it claims\r\n\x00\xff")
	passed := []string{
		"Content-Type", "application/grpc", "Content-Encoding", "gzip", "User-Agent", "Shop/1.0", "X-Hub-Signature-256", "sha256=ab",
		"Webhook-Id", "evt_1", "Webhook-Timestamp", "1700000000", "Webhook-Signature", "v1,c2ln", "X-Name", "Zoë",
	}
	basic := httptest.NewRequest(http.MethodGet, "/", nil)
	basic.SetBasicAuth("anyone", rigPublisher)
	for _, authorization := range []string{"bearer " + rigPublisher, basic.Header.Get("Authorization")} {
		withheld := []string{
			"Authorization", authorization, "X-Forwarded-Authorization", authorization, "X-Api-Key", rigPublisher,
			"Connection", "x-hop", "X-Hop", "1", "Parsec-Tenant", "cus_42", "Cookie", "parsec_session=1.abc",
		}
		r.expect(r.send("hook", "", bytes.NewReader(body), append(withheld, passed...)...), http.StatusAccepted, `"outcome":"queued"`, `"message_id":"msg_`)
		got := <-arrived
		got.header.Del("Content-Length")
		want := http.Header{}
		for i := 0; i < len(passed); i += 2 {
			want.Set(passed[i], passed[i+1])
		}
		if !bytes.Equal(got.body, body) || asJSON(got.header) != asJSON(want) {
			t.Errorf("got %q with %v\nwant %q with %v", got.body, got.header, body, want)
		}
	}
}

func TestIntakeHeadersSetFields(t *testing.T) {
	r := newRig(t, func(p *parsec.Options, o *Options) {
		p.PerSink, o.IDHeaders = map[string]parsec.SinkOptions{"orders": {UniqueFor: time.Hour}}, map[string]string{"orders": "x-github-delivery"}
	})
	send := func(header ...string) answer { return r.send("orders", rigPublisher, nil, header...) }
	r.expect(send("X-GitHub-Delivery", "d1"), 202, `{"outcome":"queued","message_id":"d1"}`)
	r.expect(send("X-GitHub-Delivery", "d1"), 202, `{"outcome":"duplicate","message_id":"d1"}`)
	r.expect(send("X-GitHub-Delivery", "d1", "Parsec-Message-Id", "own", "Parsec-Tenant", "cus_42", "Parsec-Order-Key", "o-88"), 202, `"queued","message_id":"own"`)
	r.expect(send("Parsec-Send-At", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)), 202)

	items := r.enqueued()
	if len(items) != 3 || items[0].State != "scheduled" || items[1].Tenant != "cus_42" || items[1].OrderKey != "o-88" {
		t.Errorf("enqueued %s", asJSON(items))
	}
}

func TestIntakeRefusals(t *testing.T) {
	r := newRig(t, func(_ *parsec.Options, o *Options) { o.BodyTimeout = time.Second })
	grpc := []string{"Content-Type", "application/grpc"} // whose own refusals are a 200
	anonymous := r.send("orders", "", nil, grpc...)
	r.refused(anonymous, 401, errcode.AuthDenied)
	if challenge := anonymous.header.Get("WWW-Authenticate"); !strings.HasPrefix(challenge, "Basic ") {
		t.Errorf("the challenge is %q", challenge)
	}
	r.refused(r.send("orders", "wrong", nil), 401, errcode.AuthDenied)
	r.refused(r.send("orders", rigReader, nil), 403, errcode.AuthDenied)
	r.refused(r.send("nowhere", rigToken, nil, grpc...), 404, errcode.Unavailable, "nowhere")
	r.refused(r.get(intakePrefix+"orders", rigToken), 405, errcode.InvalidArgument)
	r.refused(r.send("orders", rigToken, nil, "Parsec-Send-At", "soon"), 400, errcode.InvalidArgument, "Parsec-Send-At")
	r.refused(r.send("orders", rigToken, nil, "Parsec-Tenant", strings.Repeat("t", 257)), 400, errcode.InvalidArgument, "tenant")

	over := strings.Repeat("x", rigBodyBytes+1)
	for rest, want := range map[string]int{
		fmt.Sprintf("Content-Length: %d\r\n\r\n", len(over)):                       413,
		fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n%s", len(over), over): 413,
		"Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\nzz\r\n":                       400,
		"Parsec-Tenant: a\r\nParsec-Tenant: b\r\n\r\n":                             400,
		"Content-Length: 10\r\n\r\nslow":                                           408,
	} {
		conn, err := net.Dial("tcp", r.addr)
		r.check(err)
		_, err = io.WriteString(conn, "POST /ops/v1/send/orders HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer "+rigToken+"\r\n"+rest)
		r.check(err)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		r.check(err)
		if _ = conn.Close(); response.StatusCode != want {
			t.Errorf("%.60q: got %d, want %d", rest, response.StatusCode, want)
		}
	}
	if items := r.enqueued(); len(items) > 0 {
		t.Errorf("%d refused messages were stored", len(items))
	}
	r.expect(r.send("orders", rigToken, strings.NewReader(over[1:])), 202)
	r.check(r.handler.Close())
	r.refused(r.send("orders", rigToken, nil, grpc...), 503, errcode.Unavailable)
}

func TestAFullIntakeAsksForAnotherTry(t *testing.T) {
	r := newRig(t, func(_ *parsec.Options, o *Options) { o.MaxBytesInFlight = 2 * callBytes })
	a := r.send("orders", rigToken, strings.NewReader(strings.Repeat("x", callBytes+1)))
	if r.refused(a, 429, errcode.Unavailable, "MaxBytesInFlight"); a.header.Get("Retry-After") == "" {
		t.Error("there is no Retry-After")
	}
}

func FuzzIntakeHeaders(f *testing.F) {
	for _, seed := range []string{
		"Parsec-Tenant: a\r\nparsec-order-key: k\r\nX-Id: 7", "Parsec-Send-At: 2027-01-31 14:30", "Parsec-Send-At: \xff,",
		"Connection: x-a, X-Id\r\nX-A: 1\r\nX-B: 1\r\nx-b: 2", "Cookie: a=b;parsec_session=1.x\r\nCookie: c", "X-Key: s3cret",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, lines string) {
		r, err := http.ReadRequest(bufio.NewReader(strings.NewReader("POST / HTTP/1.1\r\nAuthorization: Bearer s3cret\r\n" + lines + "\r\n\r\n")))
		if err != nil {
			return
		}
		m, _, err := readHeaders(r.Header, "s3cret", "x-id", false)
		if err != nil {
			if errcode.Of(err) != errcode.InvalidArgument {
				t.Fatalf("refused with %v", err)
			}
			return
		}
		for name, value := range m.Headers {
			credential := name == "Authorization" || value == "s3cret" || name == "Cookie" && strings.Contains("; "+value, "; parsec_session=")
			changed := name != "Cookie" && value != strings.Join(r.Header[name], ", ")
			if credential || changed || connheader.Is(name) || !httpguts.ValidHeaderFieldValue(value) {
				t.Errorf("passed on %s: %q", name, value)
			}
		}
		if m.Tenant != r.Header.Get("Parsec-Tenant") || m.OrderKey != r.Header.Get("Parsec-Order-Key") {
			t.Errorf("read the tenant %q and the order key %q", m.Tenant, m.OrderKey)
		}
	})
}

func TestIntakeDropsCredentialsWithinHeaders(t *testing.T) {
	r := newRig(t)
	basic := base64.StdEncoding.EncodeToString([]byte("proxy:" + rigPublisher))
	r.expect(r.send("orders", rigPublisher, nil, "Cookie", "t="+rigPublisher, "X-A", "Token "+rigPublisher, "X-B", "Basic "+basic, "X-Kept", "1"), 202)
	if h := r.enqueued()[0].Headers; h["Cookie"]+h["X-A"]+h["X-B"] != "" || h["X-Kept"] != "1" {
		t.Errorf("enqueued %v", h)
	}
	r = newRig(t, func(_ *parsec.Options, o *Options) {
		o.Authenticate = func(*http.Request) (string, Role) { return "", "" }
	})
	r.expect(r.send("orders", rigPublisher, nil, "Cookie", "app_session=1"), 202)
	if h := r.enqueued()[0].Headers; h["Cookie"] != "" {
		t.Errorf("enqueued %v", h)
	}
}
