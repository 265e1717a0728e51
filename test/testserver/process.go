package testserver

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

const (
	logName   = "output.log"
	probeTime = time.Millisecond
)

// process is a running server program. It needs no goroutine, so a leak check
// may run beside it.
type process struct {
	cmd     *exec.Cmd
	alive   *os.File // reads EOF once the program and all its children are gone
	dismiss func()
}

func startProcess(dir string, argv []string, stop syscall.Signal) (*process, error) {
	cmd, err := unprivileged(dir, argv...)
	if err != nil {
		return nil, err
	}
	output, err := os.OpenFile(filepath.Join(dir, logName), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	alive, held, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer held.Close()
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = output, output, []*os.File{held}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, alive.Close())
	}
	p := &process{cmd: cmd, alive: alive}
	p.dismiss, err = onAbandon(`kill -"$1" "$2"; kill -CONT "$2"; sleep 2; rm -rf "$3"`,
		strconv.Itoa(int(stop)), strconv.Itoa(cmd.Process.Pid), dir)
	if err != nil {
		return nil, errors.Join(err, p.end(stop))
	}
	return p, nil
}

// exited waits at most d for the program and its children to be gone.
func (p *process) exited(d time.Duration) bool {
	_ = p.alive.SetReadDeadline(time.Now().Add(d))
	_, err := p.alive.Read(make([]byte, 1))
	return errors.Is(err, io.EOF)
}

func (p *process) end(signal syscall.Signal) error {
	defer p.alive.Close()
	defer p.dismiss()
	// Signalling fails only if the program has ended already.
	_ = p.cmd.Process.Signal(signal)
	resume(p.cmd.Process)
	if !p.exited(patience) {
		return fmt.Errorf("%s (pid %d) or a child of it outlived signal %d by %v", p.cmd.Path, p.cmd.Process.Pid, signal, patience)
	}
	_ = p.cmd.Wait() // reports the signal
	return nil
}

// onAbandon has a shell run script with args if this program dies before
// calling dismiss, which is always safe to call.
func onAbandon(script string, args ...string) (dismiss func(), err error) {
	shell := exec.Command("sh", append([]string{"-c", "read -r _; " + script, "sh"}, args...)...)
	shell.SysProcAttr = ownGroup()
	// Nothing is written: the shell reads EOF when the kernel closes this end.
	if _, err = shell.StdinPipe(); err == nil {
		err = shell.Start()
	}
	if err != nil {
		return func() {}, err
	}
	return func() {
		_ = shell.Process.Kill()
		_ = shell.Wait()
	}, nil
}
