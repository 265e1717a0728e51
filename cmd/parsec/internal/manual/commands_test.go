package manual_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/cmd/parsec/internal/cli"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/manual"
)

const root = manual.Checkout("../../../..")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Under the name parsec, the test binary is the command.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "parsec" {
		os.Exit(cli.Run(context.Background(), os.Args[1:], cli.Process{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, LookupEnv: os.LookupEnv}))
	}
	os.Exit(m.Run())
}

func TestCommandsAndFlagsExist(t *testing.T) {
	var (
		command = regexp.MustCompile("(?m)(?:^ *|`|[|;] |exec parsec |-u parsec )parsec ((?:\"[^\"\n]*\"|'[^'\n]*'|[^`|>;#)\n])*)")
		word    = regexp.MustCompile(`"[^"]*"|'[^']*'|\S+`)
		flag    = regexp.MustCompile(`^\[?--([a-z-]+)`)
		target  = regexp.MustCompile("(?m)(?:^|`)make ([a-z-]+)")
		checked int
	)
	for _, page := range root.Pages(t) {
		text := strings.ReplaceAll(root.Read(t, page), "\\\n", " ")
		for _, line := range command.FindAllStringSubmatch(text, -1) {
			words := word.FindAllString(line[1], -1)
			cmd, rest, err := cli.Root().Find(words)
			if err != nil || cmd.HasSubCommands() && len(rest) > 0 && regexp.MustCompile(`^[a-z]+$`).MatchString(rest[0]) && rest[0] != "completion" {
				t.Errorf("%s: parsec %s: no such command", page, line[1])
				continue
			}
			for _, w := range rest {
				if name := flag.FindStringSubmatch(w); name != nil && name[1] != "help" && name[1] != "version" && cmd.Flag(name[1]) == nil {
					t.Errorf("%s: parsec %s: no flag --%s", page, line[1], name[1])
				}
			}
			checked++
		}
		for _, name := range target.FindAllStringSubmatch(text, -1) {
			if !strings.Contains(root.Read(t, "Makefile"), "\n"+name[1]+":") {
				t.Errorf("%s: make has no target %s", page, name[1])
			}
		}
	}
	if checked < 20 {
		t.Errorf("only %d commands were found", checked)
	}
}

// outage is a server whose sink has recovered, with three dead letters of one
// cause and an old piece of junk.
type outage struct {
	queue     *dlq.Queue
	url       string
	ids       []string
	delivered atomic.Int64
}

const token = "a-token-for-the-manuals-tests"

func newOutage(t *testing.T) *outage {
	o, quiet := &outage{}, slog.New(slog.DiscardHandler)
	p := must(parsec.New(t.Context(), parsec.Options{DLQURL: "memory:", Logger: quiet, NoWorkers: true, Sinks: []sink.Sink{
		sink.Func("orders", func(context.Context, sink.Message) error { o.delivered.Add(1); return nil }),
	}}))
	handler := must(admin.New(p, admin.Options{Token: token}))
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		server.Close()
		if err := errors.Join(handler.Close(), p.Close()); err != nil {
			t.Error(err)
		}
	})
	o.queue, o.url = p.DLQ(), server.URL
	must(o.queue.Import(t.Context(), strings.NewReader(`{"sink":"orders","at":"2020-01-01","reason":"terminal","last_error":"400"}`), dlq.CopyOptions{}))
	for range 3 {
		o.ids = append(o.ids, must(o.queue.Park(t.Context(), "orders", sink.Message{}, dlq.Failure{Reason: retrier.Exhausted, Error: "503"})))
	}
	return o
}

// run runs a page's shell samples as one script, and checks what they did.
func (o *outage) run(t *testing.T, page string, rewrite func(string) string, wantDelivered int64) {
	t.Helper()
	var script strings.Builder
	for _, b := range root.Samples(t, "sh", page) {
		script.WriteString(rewrite(b.Text))
	}
	dir := t.TempDir()
	if err := os.Symlink(must(os.Executable()), filepath.Join(dir, "parsec")); err != nil {
		t.Fatal(err)
	}
	shell := exec.CommandContext(t.Context(), "bash", "-eux", "-c", script.String())
	shell.Dir = dir
	shell.Env = []string{
		"PATH=" + dir + ":" + os.Getenv("PATH"), "HOME=" + dir, "GORACE=atexit_sleep_ms=0", "PARSEC_SERVER=" + o.url, "PARSEC_TOKEN=" + token,
		"ID=" + o.ids[0], "KEY=" + must(o.queue.Causes(t.Context(), "orders", dlq.Filter{})).Causes[0].Key,
	}
	out, err := shell.CombinedOutput()
	left := must(o.queue.Count(t.Context(), "orders", dlq.Filter{}))
	if err != nil || left != 0 || o.delivered.Load() != wantDelivered {
		t.Errorf("%v; %d delivered and %d left, want %d and 0:\n%s", err, o.delivered.Load(), left, wantDelivered, out)
	}
}

func TestTheRunbookEmptiesAQueue(t *testing.T) {
	newOutage(t).run(t, "docs/runbook.md", func(text string) string { return text }, 3)
}

func TestTheCurlSamplesWork(t *testing.T) {
	o := newOutage(t)
	o.run(t, "docs/rpc.md", func(text string) string {
		// The sample id is shown, replayed, edited and discarded, in that order.
		for _, id := range append(o.ids[:1:1], o.ids...) {
			text = strings.Replace(text, "1767225600123-0", id, 1)
		}
		return strings.ReplaceAll(text, "http://127.0.0.1:8000", o.url)
	}, 3)
}
