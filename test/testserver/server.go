package testserver

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
)

const loopback = "127.0.0.1"

// Server is one running server. Its methods work only on a local program, and
// must not be called concurrently.
type Server struct {
	URL    string // with credentials; a Postgres URL already has a query
	Addr   string // host:port
	CAFile string // for a TLS server, the PEM file of the authority that signed its certificate

	tb      TB
	port    string
	dir     string
	argv    []string
	stop    syscall.Signal              // ends the program and leaves nothing behind
	ready   func(context.Context) error // nil once the server takes commands
	running *process                    // nil after Kill
}

// PID returns the id of the server's main process, or 0 if none is running here.
func (s *Server) PID() int {
	if s.running == nil {
		return 0
	}
	return s.running.cmd.Process.Pid
}

// Kill ends the server as kill -9 does, and waits until it is gone.
func (s *Server) Kill() {
	s.tb.Helper()
	if s.argv == nil {
		s.tb.Fatalf("testserver: the server at %s is not this test's to kill: use OwnRedis or OwnPostgres", s.Addr)
	}
	s.end(syscall.SIGKILL)
}

// Restart kills the server if it is running, starts it on the same port and
// files, and waits until it is ready.
func (s *Server) Restart() {
	s.tb.Helper()
	s.Kill()
	var err error
	s.running, err = startProcess(s.dir, s.argv, s.stop)
	must(s.tb, err)
	await(s.tb, s.argv[0]+" to take commands", func(ctx context.Context) error {
		if s.running.exited(probeTime) {
			output, _ := os.ReadFile(filepath.Join(s.dir, logName))
			s.tb.Fatalf("testserver: %s exited:\n%s", s.argv[0], output)
		}
		return s.ready(ctx)
	})
}

func (s *Server) end(signal syscall.Signal) {
	s.tb.Helper()
	if p := s.running; p != nil {
		s.running = nil
		must(s.tb, p.end(signal))
	}
}

// newServer reserves a port for a server that has yet to be started.
func newServer(tb TB) *Server {
	tb.Helper()
	port := reservePort(tb)
	return &Server{tb: tb, port: port, Addr: net.JoinHostPort(loopback, port)}
}

// Address reserves a loopback host:port for a server that the test starts
// itself, and may restart.
func Address(tb TB) string {
	tb.Helper()
	return newServer(tb).Addr
}

// newLocal also finds the program and makes its directory.
func newLocal(tb TB, program string) *Server {
	tb.Helper()
	path, err := findProgram(program)
	must(tb, err)
	s := newServer(tb)
	s.argv, s.stop = []string{path}, syscall.SIGKILL
	// Not the test's own directory, which the server's user could not enter.
	s.dir, err = os.MkdirTemp("", "parsec-"+program+"-")
	must(tb, err)
	tb.Cleanup(func() {
		s.end(s.stop)
		must(tb, os.RemoveAll(s.dir))
	})
	must(tb, handOver(s.dir))
	return s
}

// start runs the program for the first time.
func (s *Server) start(args ...string) {
	s.tb.Helper()
	s.argv = append(s.argv, args...)
	s.Restart()
}

// writeFile puts a file that the server may rewrite into its directory.
func (s *Server) writeFile(name, content string) (path string) {
	s.tb.Helper()
	path = filepath.Join(s.dir, name)
	must(s.tb, os.WriteFile(path, []byte(content), 0o600))
	must(s.tb, handOver(path))
	return path
}

func givenServer(tb TB, variable, raw string) *Server {
	tb.Helper()
	u, err := url.Parse(raw)
	if err != nil || u.Host == "" {
		tb.Fatalf("testserver: %s must hold a URL with a host", variable)
	}
	return &Server{tb: tb, URL: raw, Addr: u.Host}
}

// reservePort keeps a TCP port for the rest of the test, across restarts. The
// port lies below the range that the kernel hands out, and holding the UDP port
// of the same number locks out every other user of this package.
func reservePort(tb TB) string {
	tb.Helper()
	var port int
	await(tb, "a free port", func(context.Context) error {
		port = 20000 + rand.IntN(12000)
		lock, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(loopback), Port: port})
		if err != nil {
			return err
		}
		tb.Cleanup(func() { _ = lock.Close() })
		return tryBind(port)
	})
	return strconv.Itoa(port)
}

// findProgram searches PATH, then where packages keep servers off it.
func findProgram(name string) (string, error) {
	candidates := []string{name}
	for _, dir := range []string{
		"/usr/sbin", "/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin",
		"/opt/homebrew/opt/postgresql*/bin", "/usr/local/opt/postgresql*/bin",
	} {
		matches, _ := filepath.Glob(filepath.Join(dir, name))
		slices.Reverse(matches) // newest version first
		candidates = append(candidates, matches...)
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed: %s", name, installHint)
}
