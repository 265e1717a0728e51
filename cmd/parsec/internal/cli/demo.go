package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
)

const demoConfig = `data_dir: .
sinks:
  orders:
    type: webhook
    url: "http://%s/orders"
    retry: {max_attempts: 3, base_backoff: 150ms}
  hooks:
    type: webhook
    allowed_hosts: ["%[1]s"]
`

func (a *app) demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "See retries, parking, replay and the outbox, on a temporary store",
		Long: `Run real commands against a local receiver and a temporary store, and show retries,
parking, replay, discard, and the outbox with a customer that is down. It touches
nothing else, and fails if a step goes otherwise.`,
		Example: "  parsec demo",
		Args:    arguments(0, 0, "no arguments"),
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.demo(cmd.Context()) },
	}
}

// demoRun runs the demo's steps. After one has gone wrong, the rest do nothing.
type demoRun struct {
	ctx context.Context
	// process is that of the commands. Its environment is the demo's own.
	process Process
	err     error

	mu sync.Mutex // guards the output and what follows
	// down is the path at which the receiver fails.
	down     string
	accepted []string
}

func (a *app) demo(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "parsec-demo-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	env := map[string]string{"PARSEC_CONFIG": filepath.Join(dir, "parsec.yaml"), "PARSEC_OUTPUT": "table", "COLUMNS": strconv.Itoa(a.terminalWidth())}
	s := &demoRun{ctx: ctx, process: a.Process, down: "/orders"}
	s.process.LookupEnv = func(name string) (string, bool) { return env[name], env[name] != "" }

	receiver := &http.Server{Handler: s, ReadHeaderTimeout: 10 * time.Second}
	var serving sync.WaitGroup
	serving.Go(func() { _ = receiver.Serve(listener) })
	defer serving.Wait()
	defer receiver.Close()

	yaml := fmt.Sprintf(demoConfig, listener.Addr())
	if err := os.WriteFile(env["PARSEC_CONFIG"], []byte(yaml), 0o600); err != nil {
		return err
	}
	s.say("# A shop sends its orders to a webhook. This demo plays the receiver.\n$ export PARSEC_CONFIG=%s PARSEC_OUTPUT=table\n$ cat $PARSEC_CONFIG\n%s",
		shellQuote(env["PARSEC_CONFIG"]), strings.TrimSpace(yaml))
	s.showDeadLetters()
	s.showOutbox(dir, "http://"+listener.Addr().String())
	if s.err != nil {
		return fmt.Errorf("the demo did not go as it should: %w", s.err)
	}
	s.say("\n# Nothing was lost. Now try your own receiver:\n#   parsec serve --webhook orders=URL")
	return nil
}

func (s *demoRun) showDeadLetters() {
	const body = `{"order": 88}`
	order := step[published](s, "The receiver is down. The order is tried three times, and then parked.", 0,
		"publish", "orders", "--id", "order-88", "--body", body)
	s.expect(order.Outcome == dlq.DeadLettered && order.Attempts == 3, "the order was not parked after three attempts")

	junk := step[published](s, "So is a test message that nobody wants.", 0, "publish", "orders", "--id", "test-1", "--body", "just testing")
	s.expect(junk.Outcome == dlq.DeadLettered, "the test message was not parked")

	list := step[listed](s, "Both are safe in a file, with the reason.", 0, "dlq", "list", "orders")
	s.expect(len(list.Items) == 2 && string(list.Items[1].Body) == body, "the list does not hold both messages")

	early := step[replayed](s, "A replay now fails again. The item stays, and a new one records the failure.", exitUndelivered, "dlq", "replay", order.ID)
	s.expect(early.Outcome == dlq.DeadLettered && early.NewID != "", "the failed replay was not recorded")

	found := step[causes](s, "Three items, one cause.", 0, "dlq", "causes")
	s.expect(len(found.Causes) == 1 && found.Causes[0].Count == 3, "the three items do not share one cause")

	s.setDown("")
	again := step[replayed](s, "The receiver recovers. The replay delivers the same bytes under the same id, and clears both entries.", 0, "dlq", "replay", order.ID)
	s.mu.Lock()
	s.expect(again.Outcome == dlq.Delivered && slices.Equal(s.accepted, []string{"order-88 " + body}), "the receiver did not get the order exactly once")
	s.mu.Unlock()

	step[discarded](s, "The test message can go.", 0, "dlq", "discard", junk.ID)
	left := step[counted](s, "The queue is empty.", 0, "dlq", "count", "orders")
	s.expect(left.Count == 0, "the queue is not empty")
}

// showOutbox starts a server, and sends to two customers of whom one is down.
func (s *demoRun) showOutbox(dataDir, receiver string) {
	if s.err != nil {
		return
	}
	s.say("\n# A server delivers from the outbox, so that a sender need not wait.\n$ parsec serve --listen 127.0.0.1:0 &")
	ctx, stop := context.WithCancel(s.ctx)
	var serving sync.WaitGroup
	defer serving.Wait()
	defer stop()
	serving.Go(func() {
		defer stop()
		s.quietly(ctx, "serve", "--listen", "127.0.0.1:0")
	})
	s.await(ctx, "the server did not start", func() bool {
		server, _ := findServer(dataDir, "")
		return server != nil
	})
	awaitMatch := func(id, otherwise string, want func(outbox.Match) bool) {
		s.await(ctx, otherwise, func() bool {
			f, _ := s.quietly(ctx, "find", id).(found)
			return slices.ContainsFunc(f.Matches, want)
		})
	}
	isDelivered := func(m outbox.Match) bool { return m.State == dlq.StateDelivered }
	enqueue := func(narration, customer, id string) {
		p := step[published](s, narration, 0, "publish", "hooks", "--async", "--tenant", customer, "--to", receiver+"/"+customer, "--id", id, "--body", "paid")
		s.expect(p.Outcome == dlq.Queued, id+" was not queued")
	}

	s.setDown("/globex")
	enqueue("Each customer has a webhook of its own. Globex's is down.", "globex", "evt_1")
	awaitMatch("evt_1", "Globex's message was not tried", func(m outbox.Match) bool { return m.LastError != "" })
	enqueue("Acme's message does not wait for it.", "acme", "evt_2")
	awaitMatch("evt_2", "Acme's message was not delivered", isDelivered)

	step[found](s, "Did Acme get evt_2, and what did their server say?", 0, "find", "evt_2")
	waiting := step[found](s, "And where is evt_1? It waits, and is tried again for three days.", 0, "find", "evt_1")
	s.expect(len(waiting.Matches) == 1 && waiting.Matches[0].ID != "" && waiting.Matches[0].Reason == "", "Globex's message is not waiting")

	if s.err == nil {
		s.say("\n# Globex recovers, and nobody has to do anything.")
	}
	s.setDown("")
	awaitMatch("evt_1", "Globex's message was not delivered", isDelivered)
	both := step[receipts](s, "Each delivery has left a receipt.", 0, "history", "hooks")
	s.expect(len(both.Receipts) == 2, "the history does not hold both messages")
}

// quietly runs a command, and returns its result, if it has one, without printing anything.
func (s *demoRun) quietly(ctx context.Context, args ...string) result {
	command := &app{Process: s.process}
	command.Stdout, command.Stderr = io.Discard, io.Discard
	command.OutliveTerminal = func() <-chan os.Signal { return nil }
	command.run(ctx, args)
	return command.result
}

func (s *demoRun) await(ctx context.Context, otherwise string, done func() bool) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for s.err == nil && !done() {
		s.expect(work.Sleep(ctx, 25*time.Millisecond), otherwise)
	}
}

func (s *demoRun) setDown(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = path
}

// step prints a command, runs it, and returns its result.
func step[R result](s *demoRun, narration string, wantStatus int, args ...string) (r R) {
	if s.err != nil {
		return r
	}
	line := "parsec"
	for _, arg := range args {
		line += " " + shellQuote(arg)
	}
	s.say("\n# %s\n$ %s", narration, line)
	var stdout, stderr strings.Builder
	command := &app{Process: s.process}
	command.Stdout, command.Stderr = &stdout, &stderr
	status := command.run(s.ctx, args)
	s.say("%s", strings.TrimSuffix(stdout.String(), "\n"))
	r, printed := command.result.(R)
	s.expect(s.ctx.Err() == nil, "it was interrupted")
	s.expect(printed && status == wantStatus, fmt.Sprintf("%s ended with status %d: %s", line, status, strings.TrimSpace(stderr.String())))
	return r
}

func (s *demoRun) expect(ok bool, otherwise string) {
	if !ok && s.err == nil {
		s.err = errors.New(otherwise)
	}
}

func (s *demoRun) say(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fmt.Fprintln(s.process.Stdout, escape(fmt.Sprintf(format, args...)))
}

// ServeHTTP is the receiver.
func (s *demoRun) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(io.LimitReader(r.Body, 1<<10))
	got, status := r.Header.Get("webhook-id")+" "+string(body), http.StatusServiceUnavailable
	s.mu.Lock()
	if r.URL.Path != s.down {
		s.accepted, status = append(s.accepted, got), http.StatusOK
	}
	s.mu.Unlock()
	s.say("    [receiver] %s %s -> %d %s", r.URL.Path, got, status, http.StatusText(status))
	w.WriteHeader(status)
	if status == http.StatusOK {
		fmt.Fprint(w, `{"received": true}`)
	}
}

func shellQuote(word string) string {
	if strings.ContainsAny(word, ` "'{}$&;()`) {
		return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return word
}
