// Package onethread is for the packages whose tests run the outbox in fake time.
package onethread

import "runtime"

// Use runs the process's goroutines on one thread. Go's race detector can crash when two threads
// fire timers of one synctest bubble at once (go.dev/issue/78156). It finds races on one thread too.
func Use() { runtime.GOMAXPROCS(1) }
