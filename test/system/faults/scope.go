//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"

	"github.com/parsec/parsec/test/system/rig"
)

// scope is to a part of the run what testing.T is to a test.
type scope struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	errs     []error
	cleanups []func()
}

// within runs body, waits for the goroutines that it started, cleans up, and returns what failed.
func within(ctx context.Context, body func(*scope)) error {
	s := &scope{}
	s.ctx, s.cancel = context.WithCancel(ctx)
	s.Go(func() { body(s) })
	s.running.Wait()
	s.cancel()
	for i := len(s.cleanups) - 1; i >= 0; i-- {
		s.Go(s.cleanups[i])
		s.running.Wait()
	}
	return errors.Join(append(s.errs, context.Cause(ctx))...)
}

// Go starts a goroutine that may call Fatalf.
func (s *scope) Go(f func()) { s.running.Go(f) }

// Context ends when the scope fails fatally.
func (s *scope) Context() context.Context { return s.ctx }

func (s *scope) Helper() {}

// Errorf records a failure.
func (s *scope) Errorf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.errs = append(s.errs, fmt.Errorf(format, args...))
}

// Fatalf ends the calling goroutine and the scope. What fails after that is only an echo.
func (s *scope) Fatalf(format string, args ...any) {
	if s.ctx.Err() == nil {
		s.Errorf(format, args...)
	}
	s.cancel()
	runtime.Goexit()
}

// Cleanup has f run at the end, before those given earlier.
func (s *scope) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

// TempDir returns a new directory that goes with the scope.
func (s *scope) TempDir() string {
	dir, err := os.MkdirTemp("", "parsec-faults-")
	rig.Must(s, err)
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
