package smtpsink_test

import (
	"bufio"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/emersion/go-smtp"

	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/internal/sinktest"
	"github.com/parsec/parsec/sink/smtpsink"
)

// always runs act each time that a server reaches step.
func always(step string, act func(net.Conn) error) func(string, int, net.Conn) error {
	return func(got string, _ int, conn net.Conn) error {
		if got == step {
			return act(conn)
		}
		return nil
	}
}

func TestARefusedGreetingOrEHLOIsRetriedWithTheServersWords(t *testing.T) {
	for _, c := range []struct {
		mode           smtpsink.TLSMode
		greeting, ehlo string
	}{
		{smtpsink.StartTLS, "220 hello", "451 not now"}, {smtpsink.NoTLS, "220 hello", "451 not now"},
		{smtpsink.StartTLS, "220 hello", "550 not now"}, {smtpsink.StartTLS, "554 not now", ""},
	} {
		cfg, done := rawServer(t, func(conn net.Conn) {
			_, _ = io.WriteString(conn, c.greeting+"\r\n")
			for lines := bufio.NewScanner(conn); lines.Scan(); {
				answer := "250 fine"
				if strings.HasPrefix(lines.Text(), "EHLO") {
					answer = c.ehlo
				}
				_, _ = io.WriteString(conn, answer+"\r\n")
			}
		})
		cfg.TLS = c.mode
		sinktest.WantFailure(t, open(t, cfg).Send(t.Context(), toAda()), false, "not now")
		<-done
	}
}

func TestThrottlingAndTheAnswer(t *testing.T) {
	for _, step := range []string{"AUTH", "MAIL", "RCPT", "DATA"} {
		for code, want := range map[int]bool{421: true, 432: true, 451: false, 530: false} {
			srv := &server{mode: smtpsink.NoTLS, on: at(step, 1, func(net.Conn) error { return reply(code) })}
			s := open(t, srv.start(t))
			var answer sink.Answer
			ctx := sink.WithAnswer(t.Context(), &answer)
			err := s.Send(ctx, toAda())
			if _, throttled := sink.RetryDelay(err); throttled != want || sink.IsTerminal(err) || answer.Status != code || !strings.HasSuffix(answer.Text, "try later") {
				t.Errorf("%d to %s: %v, throttled %t, answer %+v", code, step, err, throttled, answer)
			}
			if err := s.Send(ctx, toAda()); err != nil || answer.Status != 250 || !strings.Contains(answer.Text, "queued") {
				t.Errorf("after %d to %s: %v, answer %+v", code, step, err, answer)
			}
		}
	}
}

func TestOneRefusedRecipientStopsTheMailForAll(t *testing.T) {
	for words, terminal := range map[string]bool{
		"no such user": true, "User unknown in relay recipient table": true, "Mailbox over quota": true,
		"Relay access denied": false, "Relaying denied": false, "Unable to relay": false, "Sender verify failed": false,
		"Client not authenticated to send mail": false, "Daily user sending limit exceeded": false,
		"STOREDRV.Submission.Exception:SubmissionQuotaExceededException": false, "Client does not have permissions to send as this sender": false,
	} {
		srv := &server{on: at("RCPT", 2, func(net.Conn) error { return &smtp.SMTPError{Code: 554, Message: words} })}
		sinktest.WantFailure(t, open(t, srv.start(t)).Send(t.Context(), to("ada@example.com, bo@example.com")), terminal, "recipient <bo@example.com>: 554")
		srv.want(t, 0, 1)
	}
}

func TestABurstUsesThreeConnectionsAndTheirEndCostsNoAttempt(t *testing.T) {
	const connections, burst = 3, 8
	var arrived sync.WaitGroup
	arrived.Add(connections)
	var ended sync.Map
	var refusals atomic.Int32
	srv := &server{mode: smtpsink.NoTLS, on: func(step string, n int, conn net.Conn) error {
		if step == "DATA" && n <= connections {
			ended.Store(conn, true)
			arrived.Done()
			arrived.Wait()
		}
		if _, old := ended.Load(conn); old && step == "MAIL" && n > burst {
			refusals.Add(1)
			return reply(451)
		}
		return nil
	}}
	s := open(t, srv.start(t))
	var senders sync.WaitGroup
	for range burst {
		senders.Go(func() { _ = s.Send(t.Context(), toAda()) })
	}
	senders.Wait()
	srv.want(t, burst, connections)
	sinktest.Deliver(t, s, toAda())
	if srv.want(t, burst+1, connections+1); refusals.Load() != 1 {
		t.Errorf("%d ended sessions were tried, want 1", refusals.Load())
	}
}
