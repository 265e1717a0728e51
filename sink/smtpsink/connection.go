package smtpsink

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/textproto"
	"strconv"
	"time"

	"github.com/wneessen/go-mail/smtp"

	"github.com/parsec/parsec/sink"
)

const (
	// maxReplyBytes bounds what a server may say while connecting, and for each mail.
	maxReplyBytes = 1 << 20
	quitWait      = time.Second
)

// connection is a session that is ready for a mail. One goroutine uses it at a time.
type connection struct {
	socket *socket
	client *smtp.Client
	// patience is how long a used connection may take to show that it is alive.
	patience time.Duration
	used     bool
	// refusedAt is when the server refused the sender while the connection was new.
	refusedAt time.Time
	// deferred is set if its last mail got a 4xx reply.
	deferred bool
}

// socket is a connection with a limit on what is read from it.
type socket struct {
	net.Conn
	budget int
}

func (s *socket) Read(p []byte) (int, error) {
	if s.budget <= 0 {
		return 0, errors.New("the server's replies exceed 1 MiB")
	}
	n, err := s.Conn.Read(p)
	s.budget -= n
	return n, err
}

func dial(ctx context.Context, cfg *Config, account *account) (*connection, error) {
	token, err := account.accessToken(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(cfg.Host, strconv.Itoa(cfg.Port)))
	if err != nil {
		return nil, err
	}
	c := &connection{socket: &socket{conn, maxReplyBytes}, patience: min(cfg.Timeout/3, 10*time.Second)}
	// go-mail takes no context, so closing the socket is what interrupts it.
	defer context.AfterFunc(ctx, c.close)()
	reached, err := connecting, c.greet(cfg)
	if err == nil && cfg.Username != "" {
		reached, err = signingIn, c.signIn(account, token)
	}
	if err != nil {
		c.close()
		return nil, &stepError{step: reached, err: err}
	}
	return c, nil
}

func (c *connection) greet(cfg *Config) (err error) {
	var conn net.Conn = c.socket
	if cfg.TLS == ImplicitTLS {
		conn = tls.Client(conn, cfg.TLSConfig)
	}
	if c.client, err = smtp.NewClient(conn, cfg.Host); err != nil {
		return err
	}
	// go-mail answers a refused EHLO with HELO, and forgets why. HELO will do only
	// for a server that does not know EHLO, and a sink that needs no extension.
	var ehlo lastError
	c.client.ErrorHandlerRegistry.RegisterHandler(cfg.Host, "ehlo", &ehlo)
	err = c.client.Hello(cfg.Hello)
	if ehlo.err != nil && (replyOf(ehlo.err).Code < 500 || cfg.TLS == StartTLS || cfg.Username != "") {
		return ehlo.err
	}
	if err != nil || cfg.TLS != StartTLS {
		return err
	}
	if ok, _ := c.client.Extension("STARTTLS"); !ok {
		return errors.New("the server does not offer STARTTLS; check the port, or set tls to implicit or none")
	}
	return c.client.StartTLS(cfg.TLSConfig)
}

// lastError is a handler for go-mail that keeps a command's error.
type lastError struct{ err error }

func (l *lastError) HandleError(_, _ string, _ *textproto.Conn, err error) error {
	l.err = err
	return err
}

func (c *connection) signIn(account *account, token string) error {
	_, offered := c.client.Extension("AUTH")
	mechanism, err := account.mechanism(offered, token)
	if err != nil {
		return err
	}
	return c.client.Auth(mechanism)
}

// send transfers one mail, to all its recipients or none, and returns the
// server's words of acceptance.
func (c *connection) send(out *outgoing) (string, *stepError) {
	c.socket.budget = maxReplyBytes
	if ok, _ := c.client.Extension("SMTPUTF8"); out.international && !ok {
		return "", &stepError{step: namingSender, err: sink.Terminal(errors.New("an address is not ASCII, and the server does not offer SMTPUTF8"))}
	}
	c.client.SkipSMTPUTF8(!out.international)
	var err error
	if c.used {
		err = c.promptly(func() error { return c.client.Mail(out.from) })
	} else if err = c.client.Mail(out.from); err != nil {
		c.refusedAt = time.Now()
	}
	if c.used = true; err != nil {
		return "", &stepError{step: namingSender, err: err}
	}
	for _, address := range out.to {
		if err := c.client.Rcpt(address); err != nil {
			return "", &stepError{step: namingRecipient, address: address, err: err}
		}
	}
	content, err := c.client.Data()
	if err != nil {
		return "", &stepError{step: startingContent, err: err}
	}
	// After a failed write, Close would end the content, and so deliver half a mail.
	if err = out.writeTo(content); err == nil {
		err = content.Close()
	}
	if err != nil {
		return "", &stepError{step: sendingContent, err: err}
	}
	c.deferred, c.refusedAt = false, time.Time{}
	return content.(*smtp.DataCloser).ServerResponse(), nil
}

// reset reports whether the session could be made ready again after a failure.
func (c *connection) reset(failed *stepError) bool {
	reply := replyOf(failed)
	switch {
	case sink.IsTerminal(failed):
		return true // nothing was said to the server
	case reply.Code == 0, isThrottling(failed), refusesClient(reply):
		return false
	case failed.step == namingSender:
		// A new session was refused just now, so another sign-in would not help.
		return reply.Code < 500 && time.Since(c.refusedAt) < firstPause
	case reply.Code < 500 && c.deferred:
		return false // twice in a row: it may be the session that the server objects to
	}
	c.deferred = reply.Code < 500
	return c.promptly(c.client.Reset) == nil
}

// promptly runs a command that a live server answers at once. A firewall can
// drop an idle connection without a word, and that must not use up the attempt.
func (c *connection) promptly(command func() error) error {
	if err := c.socket.SetDeadline(time.Now().Add(c.patience)); err != nil {
		return err
	}
	if err := command(); err != nil {
		return err
	}
	return c.socket.SetDeadline(time.Time{})
}

// quit ends an idle session politely.
func (c *connection) quit() {
	_ = c.socket.SetDeadline(time.Now().Add(quitWait))
	_ = c.client.Quit() // every mail on it is already settled
	c.close()
}

// close may be called at any time, from any goroutine.
func (c *connection) close() { _ = c.socket.Close() }
