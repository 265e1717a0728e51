package console

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/parsec/parsec/admin/internal/auth"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/work"
)

const progressEvery = 200 * time.Millisecond

// progress is one line of a run's reply.
type progress struct {
	dlq.Summary
	// Run is what stop takes.
	Run   string `json:"run"`
	Ended bool   `json:"ended,omitempty"`
	Error string `json:"error,omitempty"`
}

// readRun reads a confirmed job and its pace.
func readRun(r *http.Request) (*job, error) {
	j, err := readJob(r)
	switch {
	case err != nil:
		return nil, err
	case len(j.IDs) == 0 && j.bulk.Through == "":
		return nil, errcode.InvalidArgument.Errorf("the run was not counted first; start it from a list or a cause")
	case j.Action != actionReplay:
		return j, nil
	case r.PostForm.Has("async"):
		j.bulk.Async = true
		return j, nil
	}
	text := r.PostFormValue("rate")
	if j.bulk.Rate, err = strconv.ParseFloat(text, 64); err != nil || j.bulk.Rate < 0 || math.IsNaN(j.bulk.Rate) {
		return nil, errcode.InvalidArgument.Errorf("the rate is %.64q; give messages a second, or 0 for no limit", text)
	}
	if j.bulk.Rate == 0 {
		j.bulk.Rate = dlq.Unlimited
	}
	j.bulk.KeepGoing = r.PostForm.Has("keep_going")
	return j, nil
}

// run performs a job for as long as the browser listens, and streams its
// progress as JSON Lines. A line comes even when nothing moved, so that no
// proxy takes a slow sink for an idle connection.
func (c *console) run(w http.ResponseWriter, r *http.Request) error {
	j, err := readRun(r)
	if err != nil {
		return err
	}
	ctx, cancel := auth.UntilRevoked(r.Context())
	defer cancel()
	id := rand.Text()
	c.mu.Lock()
	c.runs[id] = cancel
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.runs, id)
	}()

	w.Header().Set("Content-Type", "application/jsonl")
	w.Header().Set("X-Accel-Buffering", "no") // or nginx holds the lines back
	var latest atomic.Pointer[dlq.Summary]
	latest.Store(&dlq.Summary{})
	j.bulk.Progress = func(s dlq.Summary) { latest.Store(&s) }
	var reporter sync.WaitGroup
	reporter.Go(func() {
		defer cancel()
		for report(w, progress{Summary: *latest.Load(), Run: id}) == nil && work.Sleep(ctx, progressEvery) {
		}
	})

	last := progress{Run: id, Ended: true}
	last.Summary, err = c.perform(ctx, j)
	if errors.Is(err, context.Canceled) { // while it was still counting
		last.Stopped = dlq.StopInterrupted
	} else if err != nil {
		last.Error = errcode.Line(err)
	}
	cancel()
	reporter.Wait()
	_ = report(w, last) // fails only if the browser has gone
	return nil
}

func report(w http.ResponseWriter, p progress) error {
	err := json.NewEncoder(w).Encode(p)
	_ = http.NewResponseController(w).Flush() // a writer that cannot flush still gets every line
	return err
}

// stop ends a run and leaves its reply open for the final count. On another
// replica it finds none, and the page hangs up instead.
func (c *console) stop(w http.ResponseWriter, r *http.Request) error {
	c.mu.Lock()
	cancel, found := c.runs[r.PostFormValue("run")]
	c.mu.Unlock()
	if found {
		cancel()
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(found) // fails only if the browser has gone
	return nil
}
