package webhooksink_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/internal/sinktest"
	"github.com/parsec/parsec/sink/webhooksink"
)

// The bare client never signs, so the signed rows show what HMAC-SHA256 costs.
func BenchmarkSend(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer server.Close()
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}
	defer client.CloseIdleConnections()
	bare := func(body []byte) error {
		req, err := http.NewRequestWithContext(b.Context(), http.MethodPost, server.URL, bytes.NewReader(body))
		if err != nil {
			return err
		}
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			return errors.New(resp.Status)
		}
		return nil
	}
	for name, secret := range map[string]string{"unsigned": "", "signed": signingSecret} {
		b.Run(name, func(b *testing.B) {
			s := open(b, webhooksink.Config{URL: server.URL, Secret: secret})
			sinktest.Bench(b, func(body []byte) error { return s.Send(b.Context(), sink.Message{ID: "1", Body: body}) }, bare)
		})
	}
}
