package smtpsink

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/textproto"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/wneessen/go-mail/smtp"

	"github.com/parsec/parsec/sink"
)

const (
	// maxReplyBytes bounds what a server may say while connecting, and for each mail.
	maxReplyBytes = 1 << 20
	// closing is the reply of a server that is about to hang up.
	closing  = 421
	quitWait = time.Second
)

// errStale says that a pooled connection died before any of the mail was sent,
// so that sending it on another cannot repeat it.
var errStale = errors.New("the pooled connection is gone")

// connection is a session that is ready for a mail. One goroutine uses it at a time.
type connection struct {
	socket *socket
	client *smtp.Client
	// patience is how long a used connection may take to show that it is alive.
	patience time.Duration
	used     bool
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

func dial(ctx context.Context, cfg *Config) (*connection, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(cfg.Host, strconv.Itoa(cfg.Port)))
	if err != nil {
		return nil, err
	}
	c := &connection{socket: &socket{conn, maxReplyBytes}, patience: min(cfg.Timeout/3, 10*time.Second)}
	// go-mail takes no context, so closing the socket is what interrupts it.
	defer context.AfterFunc(ctx, c.close)()
	if err := c.greet(cfg); err != nil {
		c.close()
		return nil, err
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
	if err := c.client.Hello(cfg.Hello); err != nil {
		return err
	}
	if cfg.TLS == StartTLS {
		if ok, _ := c.client.Extension("STARTTLS"); !ok {
			return sink.Terminal(errors.New("the server does not offer STARTTLS; check the port, or set TLS to implicit or none"))
		}
		if err := c.client.StartTLS(cfg.TLSConfig); err != nil {
			return err
		}
	}
	if cfg.Username == "" {
		return nil
	}
	return c.signIn(cfg)
}

func (c *connection) signIn(cfg *Config) error {
	_, list := c.client.Extension("AUTH")
	offered := strings.Fields(strings.ToUpper(list))
	// Config.validate has already refused a password on an open network.
	const allowUnencrypted = true
	switch {
	case slices.Contains(offered, "PLAIN"):
		return c.client.Auth(smtp.PlainAuth("", cfg.Username, cfg.Password, cfg.Host, allowUnencrypted))
	case slices.Contains(offered, "LOGIN"):
		return c.client.Auth(smtp.LoginAuth(cfg.Username, cfg.Password, cfg.Host, allowUnencrypted))
	case slices.Contains(offered, "CRAM-MD5"):
		return c.client.Auth(smtp.CRAMMD5Auth(cfg.Username, cfg.Password))
	}
	return sink.Terminal(fmt.Errorf("the server offers AUTH %q; signing in needs PLAIN, LOGIN or CRAM-MD5", list))
}

// send transfers one mail, and reports whether c can take another.
func (c *connection) send(l letter) (reusable bool, err error) {
	c.socket.budget = maxReplyBytes
	used := c.used
	c.used = true
	// Before the content, nothing can have been delivered.
	beforeContent := func(err error) error {
		if code := replyCode(err); used && (code == 0 || code == closing) {
			return errStale
		}
		return err
	}
	if ok, _ := c.client.Extension("SMTPUTF8"); l.international && !ok {
		return true, sink.Terminal(errors.New("an address is not ASCII, and the server does not offer SMTPUTF8"))
	}
	c.client.SkipSMTPUTF8(!l.international)
	if used {
		err = c.promptly(func() error { return c.client.Mail(l.from) })
	} else {
		err = c.client.Mail(l.from)
	}
	if err != nil {
		// Not reused: this is how a server says that a session has sent enough.
		return false, beforeContent(err)
	}
	if err := c.client.Rcpt(l.to); err != nil {
		return c.reset(err), beforeContent(err)
	}
	content, err := c.client.Data()
	if err != nil {
		return c.reset(err), beforeContent(err)
	}
	if _, err := l.content.WriteTo(content); err != nil {
		return false, err // Close would end the content, and so deliver half a mail
	}
	if err := content.Close(); err != nil {
		return c.reset(err), err
	}
	return true, nil
}

// reset reports whether the session could be made ready again after err.
func (c *connection) reset(err error) bool {
	code := replyCode(err)
	return code != 0 && code != closing && c.promptly(c.client.Reset) == nil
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

// replyCode is the code of the server's reply in err, or 0 if err is no reply.
func replyCode(err error) int {
	if reply, ok := errors.AsType[*textproto.Error](err); ok {
		return reply.Code
	}
	return 0
}
