package cli

import (
	"cmp"
	"crypto/rand"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec/cmd/parsec/internal/config"
	"github.com/parsec/parsec/internal/sinkname"
)

type serveFlags struct {
	listen, readToken, publishToken string
	certFile, keyFile               string
	logLevel, logFormat             string
	webhooks                        []string
	check                           bool
}

func (a *app) serveCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the server: RPC, the console, metrics, the outbox and relays",
		Long: `Run the server: RPC, the console and metrics, the outbox's workers, automatic replay,
and the config file's consumers.

On loopback, a missing token is generated into the data directory, where other commands
find the server too. SIGTERM or Ctrl-C parks the work in hand, within ten seconds.
SIGHUP or parsec reload reloads the sinks, their limits, the tokens and the certificates.`,
		Example: `  parsec serve --webhook orders=https://shop.example.com/hook
  parsec serve --config parsec.yaml --listen :8000 --token "$TOKEN"
  parsec serve --config parsec.yaml --check`,
		Args: arguments(0, 0, "no arguments"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("server") {
				return usagef("serve takes its address from --listen, not --server")
			}
			hangups := a.OutliveTerminal()
			s := &server{app: a, flags: &f, runToken: rand.Text(), reloads: make(chan chan<- reloadAnswer)}
			var err error
			if a.config, err = s.readSettings(); err != nil {
				return err
			}
			if f.check {
				return s.checkOnly(cmd.Context())
			}
			return s.run(cmd.Context(), hangups)
		},
	}
	flags := cmd.Flags()
	envFlag(flags, &f.listen, "listen", "`HOST:PORT` to listen on, by default 127.0.0.1:8000; port 0 picks a free one")
	flags.BoolVar(&f.check, "check", false, "only check the settings; no store is opened and no server is asked")
	flags.StringArrayVar(&f.webhooks, "webhook", nil, "add a webhook sink, as `NAME=URL`")
	envFlag(flags, &f.readToken, "read-token", "a `TOKEN` that may only read")
	envFlag(flags, &f.publishToken, "publish-token", "a `TOKEN` that may only publish")
	envFlag(flags, &f.certFile, "tls-cert", "serve TLS with the certificate in this PEM `FILE`")
	envFlag(flags, &f.keyFile, "tls-key", "PEM `FILE` of the certificate's key")
	envFlag(flags, &f.logLevel, "log-level", "`LEVEL`: debug, info, warn or error")
	envFlag(flags, &f.logFormat, "log-format", "`FORMAT` of the log: text or json")
	return cmd
}

// readSettings reads the config file, and puts serve's flags over it.
func (s *server) readSettings() (*config.Config, error) {
	c, err := s.readConfig()
	if err != nil {
		return nil, err
	}
	f := s.flags
	c.Listen = cmp.Or(f.listen, c.Listen, "127.0.0.1:8000")
	c.Token, c.ReadToken, c.PublishToken = cmp.Or(s.token, c.Token), cmp.Or(f.readToken, c.ReadToken), cmp.Or(f.publishToken, c.PublishToken)
	c.CertFile, c.KeyFile = cmp.Or(f.certFile, c.CertFile), cmp.Or(f.keyFile, c.KeyFile)
	c.LogFormat = strings.ToLower(cmp.Or(f.logFormat, c.LogFormat, "text"))
	switch {
	case !config.IsAddress(c.Listen):
		return nil, usagef("--listen must be HOST:PORT, such as 127.0.0.1:8000")
	case (c.CertFile == "") != (c.KeyFile == ""):
		return nil, usagef("--tls-cert and --tls-key go together")
	case c.LogFormat != "text" && c.LogFormat != "json":
		return nil, usagef("--log-format must be text or json")
	case f.logLevel != "" && c.LogLevel.UnmarshalText([]byte(f.logLevel)) != nil:
		return nil, usagef("--log-level must be debug, info, warn or error")
	}
	for _, webhook := range f.webhooks {
		name, url, _ := strings.Cut(webhook, "=")
		if sinkname.Check(name) != nil || url == "" {
			return nil, usagef("write --webhook as NAME=URL, with a name of letters, digits, '.', '_' and '-'")
		}
		if err := c.AddWebhook(name, url); err != nil {
			return nil, err
		}
	}
	return c, nil
}
