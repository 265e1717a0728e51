package cli

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/work"
)

func isTerminal[Stream any](stream Stream) bool {
	file, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// terminalWidth returns how many characters fit a line of stdout, or zero if nothing says.
func (a *app) terminalWidth() int {
	text, _ := a.LookupEnv("COLUMNS")
	width, _ := strconv.Atoi(text)
	if file, ok := a.Stdout.(*os.File); ok && width <= 0 {
		width, _, _ = term.GetSize(int(file.Fd()))
	}
	return min(max(width, 0), 10_000)
}

// confirm states what is about to happen, and returns nil if the user agrees.
func (a *app) confirm(ctx context.Context, statement string) error {
	if !isTerminal(a.Stdin) || !isTerminal(a.Stderr) {
		return usagef("%s; there is no terminal to ask on, so add --yes", statement)
	}
	fmt.Fprintf(a.Stderr, "%s%s. Go ahead? [y/N] ", strings.ToUpper(statement[:1]), oneLine(statement[1:]))
	answer, err := bufio.NewReader(interruptible(ctx, a.Stdin)).ReadString('\n')
	if err != nil {
		fmt.Fprintln(a.Stderr)
	} else if answer = strings.ToLower(strings.TrimSpace(answer)); answer == "y" || answer == "yes" {
		return nil
	}
	return errcode.InvalidArgument.Errorf("not confirmed, so nothing was changed")
}

// interruptible returns a reader that gives up when ctx ends. A read of a
// terminal or pipe cannot be cancelled, so that one is left to end with the process.
func interruptible(ctx context.Context, r io.Reader) io.Reader {
	return &interruptibleReader{ctx: ctx, r: r, buf: make([]byte, 64<<10)}
}

type interruptibleReader struct {
	ctx context.Context
	r   io.Reader
	buf []byte
}

func (p *interruptibleReader) Read(to []byte) (int, error) {
	if err := p.ctx.Err(); err != nil {
		return 0, err
	}
	var n int
	size, done := min(len(to), len(p.buf)), make(chan error, 1)
	go func() {
		var err error
		n, err = p.r.Read(p.buf[:size])
		done <- err
	}()
	select {
	case err := <-done:
		return copy(to, p.buf[:n]), err
	case <-p.ctx.Done():
		return 0, p.ctx.Err()
	}
}

// openInput opens a file, or stdin for "-".
func (a *app) openInput(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(a.Stdin), nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, errcode.InvalidArgument.Errorf("cannot read the input: %w", err)
	}
	if info, err := file.Stat(); err == nil && info.IsDir() {
		_ = file.Close()
		return nil, errcode.InvalidArgument.Errorf("%s is a directory; name a file", path)
	}
	return file, nil
}

// progress is a bar with the time left, drawn only on a terminal.
type progress struct {
	out  io.Writer
	verb string
	bar  *progressbar.ProgressBar
}

func (a *app) newProgress(verb string) *progress { return &progress{out: a.Stderr, verb: verb} }

func (p *progress) show(done, total, failed int64) {
	if total == 0 || !isTerminal(p.out) {
		return
	}
	if p.bar == nil {
		p.bar = progressbar.NewOptions64(total,
			progressbar.OptionSetWriter(p.out), progressbar.OptionSetDescription(p.verb), progressbar.OptionSetWidth(20),
			progressbar.OptionShowCount(), progressbar.OptionSetPredictTime(true), progressbar.OptionUseANSICodes(true),
			progressbar.OptionSetRenderBlankState(true))
	}
	if failed > 0 {
		p.bar.Describe(fmt.Sprintf("%s (%d failed)", p.verb, failed))
	}
	_ = p.bar.Set64(min(done, p.bar.GetMax64()))
}

// showElapsed is for work that cannot say how far it is. It shows the time taken until stop is called.
func (p *progress) showElapsed(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var drawing sync.WaitGroup
	if began := time.Now(); isTerminal(p.out) {
		drawing.Go(func() {
			for going := true; going; going = work.Sleep(ctx, time.Second) {
				fmt.Fprintf(p.out, "\r%s (%s)", p.verb, time.Since(began).Round(time.Second))
			}
			fmt.Fprint(p.out, clearLine)
		})
	}
	return func() {
		cancel()
		drawing.Wait()
	}
}

const clearLine = "\r\x1b[2K"

func (p *progress) clear() {
	if p.bar != nil {
		fmt.Fprint(p.out, clearLine)
		p.bar = nil
	}
}
