package config

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/textproto"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/parsec/parsec/sink"
)

func sinkFrom(t *testing.T, dir, settings string) sink.Sink {
	t.Helper()
	c, err := Parse(filepath.Join(dir, "p.yaml"), []byte("sinks: {a: {"+settings+"}}"), os.LookupEnv)
	if err != nil {
		t.Fatal(err)
	}
	s, err := c.sinks[0].open()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.(io.Closer).Close() })
	return s
}

func writePEM(t *testing.T, path, kind string, der []byte) {
	t.Helper()
	if err := os.WriteFile(path, append([]byte("\ufeff"), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})...), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestSinkRefusals(t *testing.T) {
	const hook, mail = "type: webhook, url: 'http://localhost/', ", "type: smtp, host: localhost, from: a@example.com, "
	for settings, want := range map[string]string{
		hook + "cert_file: a.pem":             "cert_file and key_file go together",
		hook + "terminal_statuses: [200]":     "terminal_statuses holds 200",
		hook + "terminal_statuses: [4xx]":     "a status from 300 to 599",
		hook + "allowed_networks: [intranet]": "allowed_networks[0]",
		hook + "secrets: [hunter2!]":          "secrets[0] is not",
		mail + "oauth2: {token_url: 'https://example.com', client_id: a, client_secret: hunter2}": "oauth2 needs username",
		mail + "oauth2: {token_url: 'http://example.com', client_id: a, client_secret: hunter2}":  "token_url must be",
	} {
		_, err := Parse("p.yaml", []byte("sinks: {a: {"+settings+"}}"), os.LookupEnv)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q and no secret", settings, err, want)
		}
	}
}

func TestTerminalStatuses(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusGone) }))
	defer server.Close()
	for setting, want := range map[string]bool{"": true, ", terminal_statuses: []": false, ", terminal_statuses: [404]": false, ", terminal_statuses: [404, 410]": true} {
		for _, kind := range []string{"webhook", "slack"} {
			err := sinkFrom(t, "", fmt.Sprintf("type: %s, url: %q%s", kind, server.URL, setting)).Send(t.Context(), sink.Message{Subject: "hi"})
			if err == nil || sink.IsTerminal(err) != want {
				t.Errorf("%s%s: %v, terminal %t", kind, setting, err, !want)
			}
		}
	}
}

func TestARenewedClientCertificateIsPickedUp(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		_, _ = io.WriteString(w, r.TLS.PeerCertificates[0].Subject.CommonName)
	}))
	server.TLS, server.Config.ErrorLog = &tls.Config{ClientAuth: tls.RequireAnyClientCert, MaxVersion: tls.VersionTLS12}, log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	dir := t.TempDir()
	writePEM(t, filepath.Join(dir, "ca.pem"), "CERTIFICATE", server.Certificate().Raw)
	// renew writes a certificate, and returns a function that writes its key.
	renew := func(name string) func() {
		public, private, _ := ed25519.GenerateKey(nil)
		template := &x509.Certificate{Subject: pkix.Name{CommonName: name}}
		cert, _ := x509.CreateCertificate(rand.Reader, template, template, public, private)
		key, _ := x509.MarshalPKCS8PrivateKey(private)
		writePEM(t, filepath.Join(dir, "cert.pem"), "CERTIFICATE", cert)
		return func() { writePEM(t, filepath.Join(dir, "key.pem"), "PRIVATE KEY", key) }
	}
	settings := fmt.Sprintf("type: webhook, url: %q, ca_file: ca.pem", server.URL)
	if err := sinkFrom(t, dir, settings).Send(t.Context(), sink.Message{}); err == nil || !strings.Contains(err.Error(), "cert_file") {
		t.Errorf("got %v, want advice to set cert_file", err)
	}
	renew("old")()
	s := sinkFrom(t, dir, settings+", cert_file: cert.pem, key_file: key.pem")
	want := func(name string) {
		t.Helper()
		var answer sink.Answer
		if err := s.Send(sink.WithAnswer(t.Context(), &answer), sink.Message{}); err != nil || answer.Text != name {
			t.Errorf("the receiver saw %q, %v; want %q", answer.Text, err, name)
		}
	}
	want("old")
	writeKey := renew("new")
	want("old")
	writeKey()
	want("new")
}

func TestMailSignsInWithClientCredentials(t *testing.T) {
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if id, secret, _ := r.BasicAuth(); id != "shop" || secret != "hunter22" || r.FormValue("grant_type") != "client_credentials" || r.FormValue("scope") != "mail" {
			http.Error(w, "wrong "+secret+r.FormValue("client_secret"), http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"access_token":"token-1","expires_in":3600}`)
	}))
	defer issuer.Close()
	// The mail server refuses the sign-in, and says whether it had the issuer's token.
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			text := textproto.NewConn(conn)
			_ = text.PrintfLine("220 hello")
			_, _ = text.ReadLine()
			_ = text.PrintfLine("250-hello\r\n250 AUTH XOAUTH2")
			line, _ := text.ReadLine()
			_ = text.PrintfLine("535 right token: %t", line == "AUTH XOAUTH2 "+base64.StdEncoding.EncodeToString([]byte("user=ada\x01auth=Bearer token-1\x01\x01")))
		}
	}()
	for secret, want := range map[string]string{"hunter22\n": "right token: true", "hunter23": "wrong ***"} {
		s := sinkFrom(t, "", fmt.Sprintf("type: smtp, host: 127.0.0.1, port: %d, tls: none, from: a@example.com, username: ada, concurrency: 5, "+
			"oauth2: {token_url: %q, client_id: shop, client_secret: %q, scopes: [mail]}", listener.Addr().(*net.TCPAddr).Port, issuer.URL, secret))
		if err := s.Send(t.Context(), sink.Message{Recipient: map[string]string{"address": "b@example.com"}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if got := sink.TraitsOf(s).Concurrency; got != 5 {
			t.Errorf("concurrency is %d", got)
		}
	}
}
