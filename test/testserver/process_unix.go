//go:build unix

package testserver

import (
	"errors"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"
)

// serverUser returns whom to run servers as, or nil for the current user.
// Postgres and PgBouncer refuse to run as root.
func serverUser() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, uidErr := strconv.Atoi(nobody.Uid)
	gid, gidErr := strconv.Atoi(nobody.Gid)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}

// handOver gives path to the user that servers run as.
func handOver(path string) error {
	as, err := serverUser()
	if as == nil || err != nil {
		return err
	}
	return os.Chown(path, int(as.Uid), int(as.Gid))
}

// unprivileged prepares a command that runs in dir as the servers' user.
func unprivileged(dir string, argv ...string) (*exec.Cmd, error) {
	as, err := serverUser()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = dir
	// The caller's locale may not be installed, which stops both servers.
	cmd.Env = append(cmd.Environ(), "LC_ALL=C")
	cmd.SysProcAttr = ownGroup()
	cmd.SysProcAttr.Credential = as
	return cmd, err
}

// ownGroup keeps a child from the signals sent to this program's group.
func ownGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// resume wakes a process that a test has stopped.
func resume(p *os.Process) { _ = p.Signal(syscall.SIGCONT) }

// tryBind checks that a TCP port is free. It does not listen: a child forked at
// that moment would inherit the listener and keep the server out.
func tryBind(port int) error {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	return errors.Join(
		syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1),
		syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port}),
		syscall.Close(fd),
	)
}
