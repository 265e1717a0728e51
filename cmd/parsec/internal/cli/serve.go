package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/cmd/parsec/internal/config"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/sinkname"
)

// shutdownLimit keeps a stop within ten seconds, whatever the store does.
const shutdownLimit = 9500 * time.Millisecond

type serveFlags struct {
	listen, readToken, publishToken string
	certFile, keyFile               string
	logLevel, logFormat             string
	webhooks                        []string
}

func (a *app) serveCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the server: RPC, the console, metrics, the outbox and relays",
		Long: `Run the server: RPC, the console and metrics, the outbox's workers, automatic replay,
and the config file's consumers.

On loopback, a missing token is generated into the data directory, where other commands
find the server too. SIGTERM or Ctrl-C parks the work in hand, within ten seconds.`,
		Example: `  parsec serve --webhook orders=https://shop.example.com/hook
  parsec serve --config parsec.yaml --listen :8000 --token "$TOKEN"`,
		Args: arguments(0, 0, "no arguments"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("server") {
				return usagef("serve takes its address from --listen, not --server")
			}
			hangups := a.OutliveTerminal()
			if err := a.configureServer(&f); err != nil {
				return err
			}
			return a.serve(cmd.Context(), hangups)
		},
	}
	flags := cmd.Flags()
	envFlag(flags, &f.listen, "listen", "`HOST:PORT` to listen on, by default 127.0.0.1:8000; port 0 picks a free one")
	flags.StringArrayVar(&f.webhooks, "webhook", nil, "add a webhook sink, as `NAME=URL`")
	envFlag(flags, &f.readToken, "read-token", "a `TOKEN` that may only read")
	envFlag(flags, &f.publishToken, "publish-token", "a `TOKEN` that may only publish")
	envFlag(flags, &f.certFile, "tls-cert", "serve TLS with the certificate in this PEM `FILE`")
	envFlag(flags, &f.keyFile, "tls-key", "PEM `FILE` of the certificate's key")
	envFlag(flags, &f.logLevel, "log-level", "`LEVEL`: debug, info, warn or error")
	envFlag(flags, &f.logFormat, "log-format", "`FORMAT` of the log: text or json")
	return cmd
}

// configureServer puts serve's flags over the config file.
func (a *app) configureServer(f *serveFlags) error {
	if err := a.loadConfig(); err != nil {
		return err
	}
	c := a.config
	c.Listen = cmp.Or(f.listen, c.Listen, "127.0.0.1:8000")
	c.Token, c.ReadToken, c.PublishToken = cmp.Or(a.token, c.Token), cmp.Or(f.readToken, c.ReadToken), cmp.Or(f.publishToken, c.PublishToken)
	c.CertFile, c.KeyFile = cmp.Or(f.certFile, c.CertFile), cmp.Or(f.keyFile, c.KeyFile)
	c.LogFormat = strings.ToLower(cmp.Or(f.logFormat, c.LogFormat, "text"))
	switch {
	case !config.IsAddress(c.Listen):
		return usagef("--listen must be HOST:PORT, such as 127.0.0.1:8000")
	case (c.CertFile == "") != (c.KeyFile == ""):
		return usagef("--tls-cert and --tls-key go together")
	case c.LogFormat != "text" && c.LogFormat != "json":
		return usagef("--log-format must be text or json")
	case f.logLevel != "" && c.LogLevel.UnmarshalText([]byte(f.logLevel)) != nil:
		return usagef("--log-level must be debug, info, warn or error")
	}
	for _, webhook := range f.webhooks {
		name, url, _ := strings.Cut(webhook, "=")
		if sinkname.Check(name) != nil || url == "" {
			return usagef("write --webhook as NAME=URL, with a name of letters, digits, '.', '_' and '-'")
		}
		if err := c.AddWebhook(name, url); err != nil {
			return err
		}
	}
	a.startLogging(c.LogLevel)
	return nil
}

// server is the parts of a running serve. Those not yet started are nil.
type server struct {
	*app
	listener  net.Listener
	tls       *tls.Config
	tokenFile string
	runToken  string
	opts      parsec.Options
	parsec    *parsec.Parsec
	relays    *config.Relays
	handler   *admin.Handler
	http      *http.Server
	withdraw  func()
}

func (a *app) serve(signalled context.Context, hangups <-chan os.Signal) error {
	ctx, stop := context.WithCancel(signalled)
	defer stop()
	s := &server{app: a, runToken: rand.Text()}
	var serving sync.WaitGroup
	failed := make(chan error, 1)
	err := s.start(ctx)
	if err == nil {
		serving.Go(func() { failed <- s.accept() })
		s.advertise(ctx)
		err = s.wait(ctx, failed, hangups)
		a.logger.Info("stopping")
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
			s.logger.Info("got SIGHUP, and will keep serving; a change of settings needs a restart")
		}
	}
}

// start checks what is cheapest first, so that a mistake creates no store.
func (s *server) start(ctx context.Context) (err error) {
	c := s.config
	if err := s.listen(); err != nil {
		return err
	}
	if s.opts, err = s.options(storeRef{url: s.storeURL(), outbox: c.Outbox}); err != nil {
		return err
	}
	s.opts.Audit, s.opts.OnPark = s.auditor(s.logger), logParked(s.logger)
	if s.parsec, err = parsec.New(ctx, s.opts); err != nil {
		return err
	}
	if s.relays, err = c.Relays(ctx, s.parsec, s.logger); err != nil {
		return err
	}
	s.handler, err = admin.New(s.parsec, admin.Options{
		Token: c.Token, ReadOnlyToken: c.ReadToken, PublishOnlyToken: c.PublishToken,
		MaxSends: c.MaxInFlight, Reporters: reporters(s.relays.Subscriptions), Logger: s.logger,
	})
	if err != nil {
		return err
	}
	s.http = admin.NewServer(acceptRunToken(s.handler, s.runToken, c.Token))
	s.http.TLSConfig, s.http.ErrorLog = s.tls, slog.NewLogLogger(s.logger.Handler(), slog.LevelDebug)
	return s.relays.Start(ctx)
}

func (s *server) listen() error {
	c := s.config
	address, err := net.ResolveTCPAddr("tcp", c.Listen)
	if err != nil {
		return errcode.ConfigInvalid.Errorf("cannot listen on %s: %w", c.Listen, err)
	}
	if c.CertFile != "" {
		pair, err := config.LoadKeyPair(c.CertFile, c.KeyFile)
		if err != nil {
			return errcode.ConfigInvalid.Errorf("cannot load the TLS certificate and key: %w", err)
		}
		s.tls = &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	}
	if c.Token == "" {
		if !address.IP.IsLoopback() {
			return errcode.ConfigInvalid.Errorf("%s is not loopback, so the server needs a token; give --token or set PARSEC_TOKEN", c.Listen)
		}
		if c.Token, s.tokenFile, err = generatedToken(c.DataDir); err != nil {
			return err
		}
	}
	if s.listener, err = net.Listen("tcp", address.String()); err != nil {
		return errcode.Unavailable.Errorf("%w; choose another address with --listen", err)
	}
	return nil
}

func (s *server) accept() error {
	if s.tls != nil {
		return s.http.ServeTLS(s.listener, "", "")
	}
	return s.http.Serve(s.listener)
}

// advertise tells commands, and then the log, where the server is.
func (s *server) advertise(ctx context.Context) {
	info := serverInfo{URL: s.localURL(), Address: s.localAddress(), Token: s.runToken, Store: storeKey(s.storeURL())}
	if s.tls != nil {
		info.CAFile, _ = filepath.Abs(s.config.CertFile)
	} else if !s.listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		s.logger.Warn("tokens and messages will cross the network unencrypted; set tls, or put a TLS proxy in front")
	}
	var err error
	if s.withdraw, err = announce(s.config.DataDir, info); err != nil {
		s.logger.Warn("other commands will need --server, since the data directory cannot be written", "error", err)
	}
	status, _ := s.parsec.Status(ctx)
	for _, warning := range status.Warnings {
		s.logger.Warn(warning)
	}
	attrs := []any{
		"url", info.URL, "address", s.listener.Addr().String(), "dlq_backend", status.DLQBackend, "dlq_location", status.DLQLocation,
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
	if s.tls == nil {
		return "http://" + net.JoinHostPort(host, port)
	}
	leaf := s.tls.Certificates[0].Leaf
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
	closeSinks(s.opts)
	return err
}
