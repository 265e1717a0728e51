package main

import (
	"errors"
	"flag"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

var givenBinary = flag.String("parsec", "", "run this binary, in place of one built from the tree")

// built returns the path of a program, which it builds at the first call.
func built(s *scope, folder string) func() string {
	path := filepath.Join(s.tempDir(), filepath.Base(folder))
	return sync.OnceValue(func() string {
		build := exec.CommandContext(s.ctx, "go", "-C", folder, "build", "-o", path)
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		output(build, io.Discard)
		return path
	})
}

func parsecBinary(s *scope) func() string {
	if *givenBinary != "" {
		return func() string { return *givenBinary }
	}
	return built(s, "../cmd/parsec")
}

// program leaves out the user's own PARSEC_ settings, which could point the binary elsewhere.
func program(s *scope, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.ctx, path, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PARSEC_") })
	return cmd
}

// output runs a program, which must succeed.
func output(cmd *exec.Cmd, stdout io.Writer) {
	var stderr strings.Builder
	cmd.Stdout, cmd.Stderr = stdout, &stderr
	if err := cmd.Run(); err != nil {
		check(errors.Join(err, errors.New(stderr.String())))
	}
}

// daemon is a server in a process of its own.
type daemon struct {
	pid     int
	address string
}

// startDaemon runs the program that command makes for a free address, until the scope ends.
func startDaemon(s *scope, command func(address string) *exec.Cmd) daemon {
	free := must(net.Listen("tcp", "127.0.0.1:0"))
	address := free.Addr().String()
	check(free.Close())
	cmd, exited := command(address), make(chan struct{})
	var log strings.Builder
	cmd.Stderr = &log
	check(cmd.Start())
	go func() {
		defer close(exited)
		_ = cmd.Wait()
	}()
	s.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		<-exited
	})
	s.await(cmd.Path+" to listen", func() bool {
		select {
		case <-exited:
			failf("%s ended: %s", cmd.Path, &log)
		case <-time.After(10 * time.Millisecond):
		}
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return daemon{cmd.Process.Pid, address}
}

// timeOf is the processor time of one process.
func timeOf(pid int) time.Duration {
	times := must(must(process.NewProcess(int32(pid))).Times())
	return time.Duration((times.User + times.System) * float64(time.Second))
}
