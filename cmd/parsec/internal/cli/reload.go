package cli

import (
	"context"
	"log/slog"
	"maps"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/cmd/parsec/internal/config"
	"github.com/parsec/parsec/internal/errcode"
)

// prepared is what a server takes from its settings. It holds no connection, so it can be dropped.
type prepared struct {
	library parsec.Options
	admin   admin.Options
	sinks   config.Sinks
	keyPair *config.KeyPair
}

// prepare checks all that needs no store and no other server. Starting, reloading
// and --check all come through it, so they refuse the same mistakes.
func (s *server) prepare(ctx context.Context, c *config.Config) (next prepared, err error) {
	if c.CertFile != "" {
		if next.keyPair, err = config.LoadKeyPair(c.CertFile, c.KeyFile); err != nil {
			return next, errcode.ConfigInvalid.Errorf("cannot load the TLS certificate and key: %w", err)
		}
	}
	if next.library, next.sinks, err = c.Reopen(s.sinks); err != nil {
		return next, err
	}
	next.admin = admin.Options{
		Token: c.Token, ReadOnlyToken: c.ReadToken, PublishOnlyToken: c.PublishToken,
		// Commands read the run's token from the data directory, so a copy of that
		// directory opens nothing once this server has stopped.
		Tokens:   append(slices.Clone(c.Tokens), admin.Token{Name: "management", Token: s.runToken, Role: admin.RoleManagement}),
		MaxSends: c.MaxInFlight, IDHeaders: c.IDHeaders(),
	}
	// The address and the data directory are those that the server started with.
	address, err := net.ResolveTCPAddr("tcp", s.config.Listen)
	switch {
	case err != nil:
		return next, errcode.ConfigInvalid.Errorf("cannot listen on %s: %w", s.config.Listen, err)
	case c.Token != "" || len(c.Tokens) > 0:
	case !address.IP.IsLoopback():
		return next, errcode.ConfigInvalid.Errorf("%s is not loopback, so the server needs a token; give --token or set PARSEC_TOKEN", s.config.Listen)
	case !s.flags.check:
		if next.admin.Token, s.tokenFile, err = generatedToken(s.config.DataDir); err != nil {
			return next, err
		}
	}
	return next, next.tryInMemory(ctx, c)
}

// tryInMemory has the library check the settings, on an empty store with no workers.
func (p prepared) tryInMemory(ctx context.Context, c *config.Config) error {
	opts := p.library
	opts.DLQURL, opts.OutboxURL, opts.NoWorkers, opts.Logger = "memory:", "", true, slog.New(slog.DiscardHandler)
	trial, err := parsec.New(ctx, opts)
	if err != nil {
		return err
	}
	defer trial.Close()
	handler, err := admin.New(trial, p.admin)
	if err != nil {
		return err
	}
	defer handler.Close()
	return c.CheckRelays(trial)
}

// reload reads the settings again, and logs what came of that. The cause is for the log.
func (s *server) reload(ctx context.Context, cause string) reloadAnswer {
	restart, err := s.replaceSettings(ctx, cause)
	if err != nil {
		s.logger.Error("not reloaded on "+cause+"; the earlier settings stay", "error", err)
		return reloadAnswer{Refusal: err.Error()}
	}
	return reloadAnswer{Sinks: append([]string{}, s.parsec.DLQ().Sinks()...), NeedRestart: append([]string{}, restart...)}
}

// replaceSettings returns the changed keys that need a restart. After an error nothing has changed.
func (s *server) replaceSettings(ctx context.Context, cause string) ([]string, error) {
	c, err := s.readSettings()
	if err != nil {
		return nil, err
	}
	if len(s.sinks) > 0 && !c.HasAnySink() {
		return nil, errcode.ConfigInvalid.Errorf("the settings have no sinks, so the file may be empty or cut short; to run with none, restart the server")
	}
	restart, err := c.NeedRestart(s.config)
	if err != nil {
		return nil, err
	}
	next, err := s.prepare(ctx, c)
	if err == nil {
		err = s.parsec.Reload(next.library)
	}
	if err == nil {
		err = s.handler.Reload(next.admin)
	}
	if err != nil {
		return nil, err
	}
	s.sinks.Retire(next.sinks)
	s.sinks = next.sinks
	if s.keyPair.Load() != nil && next.keyPair != nil {
		s.keyPair.Store(next.keyPair)
		s.announce()
	}
	s.deleteGeneratedToken(next.admin)
	s.warnOfUnknownSinks(c)
	if len(restart) > 0 {
		s.logger.Warn("these settings have changed, and need a restart", "settings", strings.Join(restart, ","))
	}
	s.logger.Info("reloaded on "+cause, "sinks", strings.Join(s.parsec.DLQ().Sinks(), ","))
	s.level.Set(c.LogLevel)
	return restart, nil
}

// deleteGeneratedToken deletes the generated token once the server no longer takes it,
// so that later settings without tokens cannot bring it back.
func (s *server) deleteGeneratedToken(inUse admin.Options) {
	path := generatedTokenPath(s.config.DataDir)
	data, err := os.ReadFile(path)
	if err != nil {
		return // generatedToken cannot read it either
	}
	secrets := []string{inUse.Token, inUse.ReadOnlyToken, inUse.PublishOnlyToken}
	for _, token := range inUse.Tokens {
		secrets = append(secrets, token.Token)
	}
	if slices.ContainsFunc(secrets, func(secret string) bool { return config.Trim(secret) == config.Trim(string(data)) }) {
		return
	}
	if err := os.Remove(path); err != nil {
		s.logger.Warn("cannot delete the generated token; delete it, or it works again when no token is configured", "error", err)
		return
	}
	s.logger.Info("deleted the generated token, since tokens are configured", "file", path)
}

// warnOfUnknownSinks does not refuse them, since a token may be for the messages of a sink that has gone.
func (s *server) warnOfUnknownSinks(c *config.Config) {
	for _, token := range c.Tokens {
		for _, name := range token.Sinks {
			if !c.HasSink(name) {
				s.logger.Warn("a token names a sink that is not configured", "token", token.Name, "sink", name)
			}
		}
	}
}

func (s *server) checkOnly(ctx context.Context) error {
	s.startLogging(slog.LevelWarn)
	next, err := s.prepare(ctx, s.config)
	if err != nil {
		return err
	}
	s.warnOfUnknownSinks(s.config)
	result := checked{Sinks: slices.AppendSeq([]string{}, maps.Keys(next.sinks)), Tokens: []string{}}
	slices.Sort(result.Sinks)
	for _, token := range s.config.Tokens {
		result.Tokens = append(result.Tokens, token.Name)
	}
	return s.print(result)
}

// checked names what valid settings hold.
type checked struct {
	Sinks  []string `json:"sinks"`
	Tokens []string `json:"tokens"`
}

func (checked) kind() string { return "parsec.checked" }

func (c checked) table(t *table) {
	t.field("Settings", "valid")
	t.field("Sinks", strings.Join(c.Sinks, ", "))
	t.field("Tokens", strings.Join(c.Tokens, ", "))
}
