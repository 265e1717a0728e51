package rig

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/internal/rpc"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/test/testserver"
)

// Server is `parsec serve` at one address, over any number of restarts. Its
// Service may be used concurrently, and the rest by one goroutine at a time.
type Server struct {
	service.Service
	// Process is the latest run, and Binary what it runs.
	*Process
	Binary string
	// Sender numbers the latest run, among all that share Setup.Runs.
	Sender int

	tb               TB
	log              *watchedLog
	setup            Setup
	dir, addr, token string
}

// Setup is what the servers of one store share.
type Setup struct {
	// Config is the YAML file. In it ${SENDER} is the number of the run.
	Config string
	Env    []string
	Log    io.Writer
	Runs   *atomic.Int32
}

// NewServer starts a server, and waits until it answers.
func NewServer(tb TB, binary string, setup Setup) *Server {
	s := &Server{tb: tb, log: &watchedLog{Writer: setup.Log}, setup: setup, dir: tb.TempDir(), addr: testserver.Address(tb), token: rand.Text()}
	s.Configure(setup.Config)
	client, err := rpc.Dial(s.addr, s.token, "")
	Must(tb, err)
	tb.Cleanup(func() { _ = client.Close() })
	s.Service = client
	s.Start(binary)
	return s
}

// Configure replaces the server's file, for its next start or reload.
func (s *Server) Configure(config string) {
	Must(s.tb, os.WriteFile(filepath.Join(s.dir, "parsec.yaml"), []byte(config), 0o600))
}

// Start runs a server that has been stopped. Like a supervisor, it tries again
// if start-up fails, as it does while a store is away.
func (s *Server) Start(binary string) {
	s.Binary, s.Process = binary, nil
	Await(s.tb, "parsec serve to start", func() bool {
		if s.Process == nil {
			s.Sender = int(s.setup.Runs.Add(1))
			fmt.Fprintf(s.setup.Log, "harness: process %d starts at %s\n", s.Sender, time.Now().Format("15:04:05.000"))
			env := append([]string{"PARSEC_TOKEN=" + s.token, "SENDER=" + strconv.Itoa(s.Sender)}, s.setup.Env...)
			s.Process = Start(s.tb, s.log, env, binary,
				"serve", "--listen", s.addr, "--data-dir", s.dir, "--config", filepath.Join(s.dir, "parsec.yaml"))
		}
		if s.Ended() {
			if status, _ := s.Wait(); status.ExitStatus() != 1 {
				s.tb.Fatalf("parsec serve ended at start-up: %s", s.cmd.ProcessState)
			}
			s.Process = nil
			return false
		}
		_, err := s.Limits(s.tb.Context())
		return err == nil
	})
}

// Stop ends the server with SIGKILL or SIGTERM. A server that had ended by
// itself, or that crashes on its way out, fails the run.
func (s *Server) Stop(signal syscall.Signal) {
	s.Check()
	s.Signal(signal)
	// A shutdown that the store is too slow for reports that, with status 1.
	if status, _ := s.Wait(); signal != syscall.SIGKILL && status.ExitStatus() != 0 && status.ExitStatus() != 1 {
		s.tb.Fatalf("process %d did not shut down in order: %s", s.Sender, s.cmd.ProcessState)
	}
}

// ReloadRefused sends SIGHUP, and waits until the server has logged that it keeps its settings.
func (s *Server) ReloadRefused() {
	refusals := s.log.refusals.Load()
	s.Signal(syscall.SIGHUP)
	Await(s.tb, "the server to refuse its file", func() bool {
		s.Check()
		return s.log.refusals.Load() > refusals
	})
}

// watchedLog passes on a server's log, and counts the reloads that it refuses.
type watchedLog struct {
	io.Writer
	refusals atomic.Int64
	// partial is the start of a line whose end has not come yet.
	partial []byte
}

func (l *watchedLog) Write(text []byte) (int, error) {
	l.partial = append(l.partial, text...)
	whole := bytes.LastIndexByte(l.partial, '\n') + 1
	l.refusals.Add(int64(bytes.Count(l.partial[:whole], []byte("not reloaded on SIGHUP"))))
	l.partial = l.partial[whole:]
	return l.Writer.Write(text)
}

// Check fails the run if the server has ended.
func (s *Server) Check() {
	if s.Ended() {
		s.tb.Fatalf("process %d ended by itself: %s", s.Sender, s.cmd.ProcessState)
	}
}

// SinkStatus returns what the server says of one of its sinks. A store that does not answer is an error.
func (s *Server) SinkStatus(name string) (parsec.SinkStatus, error) {
	status, err := s.Status(s.tb.Context())
	if err != nil {
		return parsec.SinkStatus{}, err
	}
	i := slices.IndexFunc(status.Sinks, func(s parsec.SinkStatus) bool { return s.Name == name })
	if i < 0 || status.StoreError != "" {
		return parsec.SinkStatus{}, fmt.Errorf("status has no counts for sink %q: %s", name, status.StoreError)
	}
	return status.Sinks[i], nil
}

// Metrics returns the server's metrics, by name and labels.
func (s *Server) Metrics() map[string]float64 {
	req, err := http.NewRequestWithContext(s.tb.Context(), http.MethodGet, "http://"+s.addr+"/metrics", nil)
	Must(s.tb, err)
	req.Header.Set("Authorization", "Bearer "+s.token)
	resp, err := http.DefaultClient.Do(req)
	Must(s.tb, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	Must(s.tb, err)
	metrics := map[string]float64{}
	for line := range strings.Lines(string(text)) {
		name, number, _ := strings.Cut(strings.TrimSpace(line), " ")
		if value, err := strconv.ParseFloat(number, 64); err == nil {
			metrics[name] = value
		}
	}
	return metrics
}
