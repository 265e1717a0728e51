package smtpsink_test

import (
	"errors"
	"fmt"
	"io"
	"net/smtp"
	"testing"

	"github.com/parsec/parsec/sink/internal/sinktest"
)

// The bare client is net/smtp on open STARTTLS sessions, and sends the body with no encoding.
func BenchmarkSend(b *testing.B) {
	cfg := (&server{discard: true}).start(b)
	cfg.TLSConfig.ServerName = cfg.Host
	cfg.Concurrency = 64
	s := open(b, cfg)
	clients := make(chan *smtp.Client, 64)
	for range cap(clients) {
		c, err := smtp.Dial(fmt.Sprint(cfg.Host, ":", cfg.Port))
		if err != nil {
			b.Fatal(err)
		}
		b.Cleanup(func() { _ = c.Close() })
		if err := c.StartTLS(cfg.TLSConfig); err != nil {
			b.Fatal(err)
		}
		clients <- c
	}
	bare := func(body []byte) error {
		c := <-clients
		defer func() { clients <- c }()
		if err := errors.Join(c.Mail("shop@example.com"), c.Rcpt("ada@example.com")); err != nil {
			return err
		}
		w, err := c.Data()
		if err != nil {
			return err
		}
		_, headErr := io.WriteString(w, "From: shop@example.com\r\nTo: ada@example.com\r\nSubject: Invoice 88\r\n\r\n")
		_, bodyErr := w.Write(body)
		return errors.Join(headErr, bodyErr, w.Close())
	}
	sinktest.Bench(b, func(body []byte) error {
		m := toAda()
		m.Body = body
		return s.Send(b.Context(), m)
	}, bare)
}
