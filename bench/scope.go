package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// patience bounds every wait for background work.
const patience = 5 * time.Minute

// failure is the panic by which a measurement gives up. Nothing can be
// salvaged from one that went wrong, so errors are not handed up one by one.
type failure struct{ error }

func failf(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// expect is the check that work was really done.
func expect[N int | int64](what string, got N, want int) {
	if int(got) != want {
		failf("%s: got %d, want %d", what, got, want)
	}
}

// try returns the failure with which f gave up, if any.
func try(f func()) (err error) {
	defer func() {
		switch value := recover().(type) {
		case nil:
		case failure:
			err = value.error
		default:
			panic(value)
		}
	}()
	f()
	return nil
}

// scope owns servers, clients and files. It is a testserver.TB.
type scope struct {
	ctx      context.Context
	cleanups []func()
}

// within runs f, and then its cleanups, last first.
func within(ctx context.Context, f func(*scope)) {
	s := &scope{ctx: ctx}
	defer s.end()
	f(s)
}

func (s *scope) end() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

func (s *scope) Helper()                           {}
func (s *scope) Fatalf(format string, args ...any) { failf(format, args...) }
func (s *scope) Cleanup(f func())                  { s.cleanups = append(s.cleanups, f) }

// own closes c when the scope ends.
func own[C interface{ Close() error }](s *scope, c C) C {
	s.Cleanup(func() { _ = c.Close() })
	return c
}

func (s *scope) tempDir() string {
	dir := must(os.MkdirTemp("", "parsec-bench-"))
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// await polls until done reports true.
func (s *scope) await(what string, done func() bool) {
	for began := time.Now(); !done(); time.Sleep(200 * time.Microsecond) {
		check(s.ctx.Err())
		if time.Since(began) > patience {
			failf("gave up waiting for %s after %s", what, patience)
		}
	}
}

// share calls op(0) to op(n-1) from some goroutines.
func share(n, goroutines int, op func(i int)) {
	var group errgroup.Group
	var next atomic.Int64
	for range goroutines {
		group.Go(func() error {
			return try(func() {
				for i := int(next.Add(1)); i <= n; i = int(next.Add(1)) {
					op(i - 1)
				}
			})
		})
	}
	check(group.Wait())
}
