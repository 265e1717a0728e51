package smtpsink_test

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"golang.org/x/oauth2"

	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/internal/sinktest"
)

func TestCredentialsAreTrimmed(t *testing.T) {
	srv := &server{}
	cfg := srv.start(t)
	cfg.Username, cfg.Password, cfg.Hello = "shop\n", password+"\r\n", "example.com\n"
	sinktest.Deliver(t, open(t, cfg), toAda())
	if got := srv.want(t, 1, 1)[0].user; got != "shop" {
		t.Errorf("signed in as %q", got)
	}
}

func TestARefusalBeforeTheRecipientIsRetriedWithFewSignIns(t *testing.T) {
	for _, c := range []struct {
		step string
		code int
	}{{"AUTH", 535}, {"AUTH", 454}, {"MAIL", 550}, {"MAIL", 451}} {
		srv := &server{on: always(c.step, func(net.Conn) error { return reply(c.code) })}
		s := open(t, srv.start(t))
		start := time.Now()
		for range 100 {
			sinktest.WantFailure(t, s.Send(t.Context(), toAda()), false, "try later")
		}
		if n, most := srv.count("AUTH"), 2+int(time.Since(start).Seconds()); n > most {
			t.Errorf("%+v: %d sign-ins, want at most %d", c, n, most)
		}
	}
}

func TestSigningInResumesAfterThePause(t *testing.T) {
	t.Parallel()
	srv := &server{on: func(step string, n int, _ net.Conn) error {
		if step == "AUTH" && n <= 2 {
			return reply(535)
		}
		return nil
	}}
	s := open(t, srv.start(t))
	for deadline := time.Now().Add(time.Minute); s.Send(t.Context(), toAda()) != nil && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	srv.want(t, 1, 3)
}

type tokenFunc func() (*oauth2.Token, error)

func (f tokenFunc) Token() (*oauth2.Token, error) { return f() }

func TestATokenIsKeptUntilItIsRefused(t *testing.T) {
	srv := &server{mechanism: "XOAUTH2"}
	cfg := srv.start(t)
	tokens := []string{"revoked-token", password}
	cfg.Password, cfg.TokenSource = "", tokenFunc(func() (*oauth2.Token, error) {
		next := tokens[0] // a third call panics, and fails the send
		tokens = tokens[1:]
		return &oauth2.Token{AccessToken: next}, nil
	})
	s := open(t, cfg)
	sinktest.WantFailure(t, s.Send(t.Context(), toAda()), false, "535 5.7.8 wrong password ***")
	sinktest.Deliver(t, s, toAda())
	srv.hangUp()
	sinktest.Deliver(t, s, toAda())
	if got := srv.want(t, 2, 3)[1].user; got != "shop" {
		t.Errorf("signed in as %q", got)
	}
}

func TestATokenSourceThatHangsDoesNotHoldTheAttempt(t *testing.T) {
	cfg := (&server{mechanism: "XOAUTH2"}).start(t)
	cfg.Timeout, cfg.Password, cfg.TokenSource = 20*time.Millisecond, "", tokenFunc(func() (*oauth2.Token, error) {
		<-t.Context().Done()
		return nil, t.Context().Err()
	})
	if err := open(t, cfg).Send(t.Context(), toAda()); !errors.Is(err, context.DeadlineExceeded) || sink.IsTerminal(err) {
		t.Errorf("got %v, want a timeout", err)
	}
}
