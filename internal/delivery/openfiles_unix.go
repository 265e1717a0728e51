//go:build unix

package delivery

import "syscall"

// openFileLimit returns how many files and connections the process may have open.
func openFileLimit() int64 {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // which leaves the usual limit if it fails
	return int64(min(limit.Cur, 1<<30))                  //nolint:unconvert,nolintlint // Its type varies by system.
}
