//go:build !unix

package testserver

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"syscall"
)

var errNeedsUnix = errors.New("local servers need Linux or macOS: use WSL, or set " + wayVariable + " to url or container")

func handOver(string) error { return errNeedsUnix }

func unprivileged(string, ...string) (*exec.Cmd, error) { return nil, errNeedsUnix }

func ownGroup() *syscall.SysProcAttr { return nil }

func resume(*os.Process) {}

func tryBind(port int) error {
	trial, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(loopback), Port: port})
	if err != nil {
		return err
	}
	return trial.Close()
}
