package httppost

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http2"
)

func newClient(t *testing.T, cfg Config) *Client {
	t.Helper()
	c, err := New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func post(t *testing.T, c *Client, r Request) (Response, error) {
	ctx, cancel := c.Attempt(t.Context())
	defer cancel()
	r.Header = http.Header{}
	return c.Post(ctx, cancel, r)
}

func urlOf(server *httptest.Server) *url.URL {
	u, _ := url.Parse(server.URL) // httptest made it
	return u
}

func trusting(server *httptest.Server) *tls.Config {
	return server.Client().Transport.(*http.Transport).TLSClientConfig
}

// resetting starts a server that reads each HTTP/2 request, counts it and calls
// reset. Over HTTP/1.1 it answers 200.
func resetting(reset func(*http2.Framer, uint32) error) (*httptest.Server, *atomic.Int32) {
	var posts atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.EnableHTTP2 = true
	server.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){"h2": func(_ *http.Server, conn *tls.Conn, _ http.Handler) {
		_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
		framer := http2.NewFramer(conn, conn)
		for err := framer.WriteSettings(); err == nil; {
			var frame http2.Frame
			if frame, err = framer.ReadFrame(); err != nil {
				return
			}
			if last, ok := frame.(interface{ StreamEnded() bool }); ok && last.StreamEnded() {
				posts.Add(1)
				err = reset(framer, frame.Header().StreamID)
			}
		}
	}}
	server.StartTLS()
	return server, &posts
}

func TestAReceiverMayAskForHTTP1(t *testing.T) {
	server, posts := resetting(func(f *http2.Framer, id uint32) error { return f.WriteRSTStream(id, http2.ErrCodeHTTP11Required) })
	defer server.Close()
	defer server.CloseClientConnections()
	got, err := post(t, newClient(t, Config{TLSConfig: trusting(server)}), Request{URL: urlOf(server), Body: []byte("charge")})
	if err != nil || !got.OK() || posts.Load() != 1 {
		t.Errorf("got %+v, %v, after %d requests over HTTP/2", got, err, posts.Load())
	}
}

func TestAResetStreamIsNotSentAgain(t *testing.T) {
	for name, reset := range map[string]func(*http2.Framer, uint32) error{
		"PROTOCOL_ERROR": func(f *http2.Framer, id uint32) error { return f.WriteRSTStream(id, http2.ErrCodeProtocol) },
		"REFUSED_STREAM": func(f *http2.Framer, id uint32) error { return f.WriteRSTStream(id, http2.ErrCodeRefusedStream) },
		"GOAWAY":         func(f *http2.Framer, _ uint32) error { return f.WriteGoAway(0, http2.ErrCodeNo, nil) },
	} {
		server, posts := resetting(reset)
		c := newClient(t, Config{TLSConfig: trusting(server)})
		for i, body := range []string{"charge", "", "charge"} {
			if _, err := post(t, c, Request{URL: urlOf(server), Body: []byte(body)}); err == nil || !strings.Contains(err.Error(), "reset") || int(posts.Load()) != i+1 {
				t.Errorf("%s: %d POSTs after %d attempts, and %v", name, posts.Load(), i+1, err)
			}
		}
		server.CloseClientConnections()
		server.Close()
	}
}

func TestIdleConnectionsAreNotTriedAfterOneOfThemFailed(t *testing.T) {
	const burst = 8
	for _, start := range []func(http.Handler) *httptest.Server{httptest.NewServer, httptest.NewTLSServer} {
		var old sync.Map
		var arrived sync.WaitGroup
		arrived.Add(burst)
		server := start(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/burst" {
				old.Store(r.RemoteAddr, true)
				arrived.Done()
				arrived.Wait()
			} else if _, forgotten := old.Load(r.RemoteAddr); forgotten {
				panic(http.ErrAbortHandler) // as a firewall does
			}
		}))
		defer server.Close()
		c := newClient(t, Config{TLSConfig: trusting(server)})
		var senders sync.WaitGroup
		for range burst {
			senders.Go(func() { _, _ = post(t, c, Request{URL: urlOf(server).ResolveReference(&url.URL{Path: "/burst"})}) })
		}
		senders.Wait()
		r := Request{URL: urlOf(server), Body: make([]byte, 100<<10)}
		_, first := post(t, c, r)
		if _, second := post(t, c, r); first == nil || second != nil {
			t.Errorf("%s: got %v and then %v, want one failure", server.URL, first, second)
		}
	}
}

func TestOneHostsBurstLeavesTheOthersConnected(t *testing.T) {
	const hosts, burst = 50, 2 * maxIdlePerHost
	var opened, closed atomic.Int32
	var arrived sync.WaitGroup
	arrived.Add(burst)
	surplusClosed := make(chan struct{})
	c := newClient(t, Config{ManyHosts: true})
	var urls []*url.URL
	for range hosts {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if r.URL.RawQuery == "burst" {
				arrived.Done()
				arrived.Wait()
			}
		}))
		server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				opened.Add(1)
			} else if state == http.StateClosed && closed.Add(1) == burst-maxIdlePerHost {
				close(surplusClosed)
			}
		}
		server.Start()
		defer server.Close()
		urls = append(urls, urlOf(server))
	}
	send := func(to url.URL, query string) {
		to.RawQuery = query
		if _, err := post(t, c, Request{URL: &to}); err != nil {
			t.Error(err)
		}
	}
	for _, u := range urls {
		send(*u, "")
	}
	var senders sync.WaitGroup
	for range burst {
		senders.Go(func() { send(*urls[0], "burst") })
	}
	senders.Wait()
	<-surplusClosed
	before := opened.Load()
	for _, u := range urls {
		send(*u, "")
	}
	// net/http drops a connection whose writer is scheduled late, so a busy machine may need a few.
	if again := opened.Load() - before; again > hosts/2 {
		t.Errorf("%d of %d hosts were dialled again", again, hosts)
	}
}

// Go's own server cannot renegotiate. OpenSSL's does when it reads "r".
func TestAReceiverMayRenegotiateAfterTheRequest(t *testing.T) {
	if _, err := exec.LookPath("openssl"); err != nil {
		t.Skip("openssl is not installed")
	}
	certified := httptest.NewTLSServer(nil) // for its loopback certificate
	certified.Close()
	key, err := x509.MarshalPKCS8PrivateKey(certified.TLS.Certificates[0].PrivateKey)
	must(t, err)
	file := filepath.Join(t.TempDir(), "server.pem")
	must(t, os.WriteFile(file, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certified.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
	server := exec.CommandContext(t.Context(), "openssl", "s_server", "-accept", "127.0.0.1:0", "-naccept", "1", "-tls1_2", "-cert", file, "-msg")
	input, err := server.StdinPipe()
	must(t, err)
	output, err := server.StdoutPipe()
	must(t, err)
	must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	lines := bufio.NewScanner(output)
	await := func(text string) string {
		for lines.Scan() {
			if _, after, found := strings.Cut(lines.Text(), text); found {
				return after
			}
		}
		return ""
	}
	address := await("ACCEPT ")
	go func() {
		await("the body")
		_, _ = io.WriteString(input, "r\n")
		await("ClientHello")
		await("Finished")
		await("Finished")
		_, _ = io.WriteString(input, "HTTP/1.1 204 No Content\r\n\r\n")
	}()
	c := newClient(t, Config{TLSConfig: trusting(certified)})
	if got, err := post(t, c, Request{URL: &url.URL{Scheme: "https", Host: address}, Body: []byte("the body\n")}); err != nil || got.Status != http.StatusNoContent {
		t.Errorf("got %+v, %v", got, err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
