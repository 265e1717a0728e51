package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/cmd/parsec/internal/config"
	"github.com/parsec/parsec/internal/errcode"
)

// shutdownLimit keeps a stop within ten seconds, whatever the store does.
const shutdownLimit = 9500 * time.Millisecond

// server is the parts of a running serve. Those not yet started are nil. Its
// config stays the one that it started with.
type server struct {
	*app
	flags     *serveFlags
	level     slog.LevelVar
	listener  net.Listener
	keyPair   atomic.Pointer[config.KeyPair] // nil without TLS
	tokenFile string
	runToken  string
	tracing   *sdktrace.TracerProvider
	sinks     config.Sinks
	parsec    *parsec.Parsec
	relays    *config.Relays
	handler   *admin.Handler
	http      *http.Server
	withdraw  func()
	reloads   chan chan<- reloadAnswer
}

func (s *server) run(signalled context.Context, hangups <-chan os.Signal) error {
	s.level.Set(s.config.LogLevel)
	s.startLogging(&s.level)
	ctx, stop := context.WithCancel(signalled)
	defer stop()
	var serving sync.WaitGroup
	failed := make(chan error, 1)
	err := s.start(ctx)
	if err == nil {
		serving.Go(func() { failed <- s.accept() })
		s.advertise(ctx)
		err = s.wait(ctx, failed, hangups)
		s.logger.Info("stopping")
	} else if signalled.Err() != nil {
		err = nil
	}
	stop()
	closed := make(chan error, 1)
	go func() { closed <- s.close() }()
	select {
	case closeErr := <-closed:
		serving.Wait()
		return cmp.Or(err, closeErr)
	case <-time.After(shutdownLimit):
		return errcode.Unavailable.Errorf("the store did not answer while the server stopped; senders that got no reply still own their messages")
	}
}

// wait returns when the server should stop.
func (s *server) wait(ctx context.Context, failed <-chan error, hangups <-chan os.Signal) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-failed:
			return err
		case <-hangups:
			s.reload(ctx, "SIGHUP")
		case answer := <-s.reloads:
			answer <- s.reload(ctx, "request")
		}
	}
}

// start checks the settings and the address first, so that a mistake creates no store.
func (s *server) start(ctx context.Context) error {
	c := s.config
	next, err := s.prepare(ctx, c)
	if err != nil {
		return err
	}
	if s.listener, err = net.Listen("tcp", c.Listen); err != nil {
		return errcode.Unavailable.Errorf("%w; choose another address with --listen", err)
	}
	if s.tracing, err = s.startTracing(ctx); err != nil {
		return err
	}
	if c.DLQ == "" {
		if err := makeDataDir(c.DataDir); err != nil {
			return err
		}
	}
	opts := next.library
	opts.DLQURL, opts.Logger, opts.Audit, opts.OnPark = s.storeURL(), s.logger, s.auditor(s.logger), logParked(s.logger)
	if s.tracing != nil {
		opts.TracerProvider = s.tracing
	}
	s.sinks = next.sinks
	s.keyPair.Store(next.keyPair)
	if s.parsec, err = parsec.New(ctx, opts); err != nil {
		return err
	}
	if s.relays, err = c.Relays(ctx, s.parsec, s.logger); err != nil {
		return err
	}
	next.admin.Reporters, next.admin.Logger = reporters(s.relays.Subscriptions), s.logger
	if s.handler, err = admin.New(s.parsec, next.admin); err != nil {
		return err
	}
	s.deleteGeneratedToken(next.admin)
	s.http = admin.NewServer(s.takeReloads(ctx, s.handler))
	s.http.ErrorLog = slog.NewLogLogger(s.logger.Handler(), slog.LevelDebug)
	return s.relays.Start(ctx)
}

func (s *server) accept() error {
	if s.keyPair.Load() == nil {
		return s.http.Serve(s.listener)
	}
	s.http.TLSConfig = &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.certificate(), nil },
	}
	return s.http.ServeTLS(s.listener, "", "")
}

func (s *server) certificate() *tls.Certificate {
	current, err := s.keyPair.Load().Current()
	if err != nil {
		s.logger.Warn("the TLS files have changed and cannot be used; the earlier certificate stays", "error", err)
	}
	return current
}

// announce tells commands how to reach the server, in place of what they were told before.
func (s *server) announce() {
	info := serverInfo{URL: s.localURL(), Address: s.localAddress(), Token: s.runToken, Store: storeKey(s.storeURL())}
	if pair := s.keyPair.Load(); pair != nil {
		info.CAFile, _ = filepath.Abs(pair.CertFile)
	}
	if s.withdraw != nil {
		defer s.withdraw()
	}
	var err error
	if s.withdraw, err = announce(s.config.DataDir, info); err != nil {
		s.logger.Warn("other commands will need --server, since the data directory cannot be written", "error", err)
	}
}

// advertise tells commands, and then the log, where the server is.
func (s *server) advertise(ctx context.Context) {
	s.announce()
	if s.keyPair.Load() == nil && !s.listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		s.logger.Warn("tokens and messages will cross the network unencrypted; set tls, or put a TLS proxy in front")
	}
	s.warnOfUnknownSinks(s.config)
	status, _ := s.parsec.Status(ctx)
	for _, warning := range status.Warnings {
		s.logger.Warn(warning)
	}
	attrs := []any{
		"url", s.localURL(), "address", s.listener.Addr().String(), "dlq_backend", status.DLQBackend, "dlq_location", status.DLQLocation,
		"sinks", strings.Join(s.parsec.DLQ().Sinks(), ","), "data_dir", s.config.DataDir, "version", s.Version,
	}
	if s.tokenFile != "" {
		attrs = append(attrs, "token_file", s.tokenFile)
	}
	s.logger.Info("listening", attrs...)
}

// localAddress is where this machine reaches the server.
func (s *server) localAddress() string {
	address := *s.listener.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	return address.String()
}

// localURL is localAddress, by a name that the server's certificate has.
func (s *server) localURL() string {
	host, port, _ := net.SplitHostPort(s.localAddress())
	if s.keyPair.Load() == nil {
		return "http://" + net.JoinHostPort(host, port)
	}
	leaf := s.certificate().Leaf
	given, _, _ := net.SplitHostPort(s.config.Listen)
	for _, name := range append([]string{host, given, "localhost"}, leaf.DNSNames...) {
		if name = strings.Replace(name, "*", "parsec", 1); leaf.VerifyHostname(name) == nil {
			host = name
			break
		}
	}
	return "https://" + net.JoinHostPort(host, port)
}

// close stops what has started. The context given to start must have ended.
func (s *server) close() (err error) {
	if s.withdraw != nil {
		s.withdraw()
	}
	var relays sync.WaitGroup
	if s.relays != nil {
		relays.Go(s.relays.Close)
	}
	if s.http != nil {
		// Each call in hand is parked and answered before its connection goes.
		err = s.handler.Close()
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		if s.http.Shutdown(ctx) != nil {
			_ = s.http.Close()
		}
	}
	if s.listener != nil {
		_ = s.listener.Close()
	}
	relays.Wait()
	if s.parsec != nil {
		err = cmp.Or(err, s.parsec.Close())
	}
	s.sinks.Retire(nil)
	s.stopTracing()
	return err
}
