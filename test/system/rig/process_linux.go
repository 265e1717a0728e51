package rig

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// Process is one run of a parsec binary.
type Process struct {
	tb     TB
	cmd    *exec.Cmd
	stdout bytes.Buffer
	ended  chan struct{}
}

// Start runs a binary with nothing in its environment but env. It is killed
// when the run ends, however that happens.
func Start(tb TB, log io.Writer, env []string, binary string, args ...string) *Process {
	p := &Process{tb: tb, cmd: exec.Command(binary, args...), ended: make(chan struct{})}
	// The log goes through a pipe, which a limit on file size does not touch.
	p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = append([]string{}, env...), &p.stdout, io.MultiWriter(log)
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	Must(tb, p.cmd.Start())
	go func() {
		defer close(p.ended)
		_ = p.cmd.Wait() // the result is in ProcessState
	}()
	tb.Cleanup(func() {
		p.Signal(syscall.SIGKILL)
		<-p.ended
	})
	return p
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Ended reports whether the process is gone.
func (p *Process) Ended() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// Wait waits for the process to end, and returns its status and standard output.
func (p *Process) Wait() (syscall.WaitStatus, []byte) {
	Await(p.tb, fmt.Sprintf("parsec %s to end", p.cmd.Args[1]), p.Ended)
	return p.cmd.ProcessState.Sys().(syscall.WaitStatus), p.stdout.Bytes()
}

// Freeze stops the process until it gets SIGCONT.
func (p *Process) Freeze() {
	p.Signal(syscall.SIGSTOP)
	Await(p.tb, "the process to stop", func() bool {
		threads, _ := os.ReadDir(p.proc("task"))
		for _, thread := range threads {
			if p.field("task/"+thread.Name()+"/status", "State") != "T" {
				return false
			}
		}
		return len(threads) > 0
	})
}

// LimitFiles makes every write past the given offset of a file fail, as on a full disk.
func (p *Process) LimitFiles(size uint64) {
	var limit unix.Rlimit
	Must(p.tb, unix.Prlimit(p.cmd.Process.Pid, unix.RLIMIT_FSIZE, nil, &limit))
	limit.Cur = min(size, limit.Max)
	Must(p.tb, unix.Prlimit(p.cmd.Process.Pid, unix.RLIMIT_FSIZE, &limit, nil))
}

// Written is how many bytes the process has written to files and sockets, or 0 once it is gone.
func (p *Process) Written() int {
	n, _ := strconv.Atoi(p.field("io", "wchar"))
	return n
}

func (p *Process) proc(file string) string {
	return fmt.Sprintf("/proc/%d/%s", p.cmd.Process.Pid, file)
}

// field returns the first word of a "name: value" line, or "" if the process is gone.
func (p *Process) field(file, name string) string {
	text, _ := os.ReadFile(p.proc(file))
	if match := regexp.MustCompile(`(?m)^` + name + `:\s+(\S+)`).FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return ""
}
