// Package config reads the binary's YAML file, and turns it into the library's
// options and relays. Its errors give the file and line, and never a secret.
package config

import (
	"io"
	"log/slog"
	"math"
	"net"
	"os"
	"regexp"
	"strconv"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/retrier"
)

// Config is a parsed file. A zero field was not set, so the zero Config stands
// for no file. Paths are absolute.
type Config struct {
	Listen      string
	DataDir     string
	DLQ, Outbox string

	Token, ReadToken, PublishToken string
	Tokens                         []admin.Token
	CertFile, KeyFile              string
	MaxInFlight                    int

	AuditLog  string
	LogLevel  slog.Level
	LogFormat string // "text" or "json"

	hasKeys             bool
	lease, storeTimeout time.Duration
	maxBodyBytes        int
	retry, outboxRetry  retrier.Config
	history             *parsec.History
	sinks               []*sinkConfig
	relays              []*relayConfig
}

// Load reads the file at path. lookup finds variables, as os.LookupEnv does.
func Load(path string, lookup func(string) (string, bool)) (*Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errcode.ConfigInvalid.Errorf("cannot read the config file: %w", err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, errcode.ConfigInvalid.Errorf("cannot read the config file: %w", err)
	}
	return Parse(path, data, lookup)
}

// Parse reads data as the contents of the file at path. It makes no connection.
func Parse(path string, data []byte, lookup func(string) (string, bool)) (*Config, error) {
	root, err := parseDocument(path, data, lookup)
	if err != nil {
		return nil, err
	}
	c := &Config{hasKeys: len(root.node.Content) > 0}
	level := ""
	err = root.fields(fields{
		"listen":         c.readListen,
		"data_dir":       filePath(&c.DataDir),
		"dlq":            storeURL(&c.DLQ),
		"outbox":         storeURL(&c.Outbox),
		"token":          text(&c.Token),
		"read_token":     text(&c.ReadToken),
		"publish_token":  text(&c.PublishToken),
		"tokens":         c.readTokens,
		"tls":            c.readTLS,
		"max_in_flight":  count(&c.MaxInFlight, 1_000_000),
		"audit_log":      filePath(&c.AuditLog),
		"log_level":      choice(&level, "debug", "info", "warn", "error"),
		"log_format":     choice(&c.LogFormat, "text", "json"),
		"lease":          duration(&c.lease),
		"store_timeout":  duration(&c.storeTimeout),
		"max_body_bytes": byteSize(&c.maxBodyBytes),
		"retry":          retry(&c.retry),
		"outbox_retry":   retry(&c.outboxRetry),
		"history":        c.readHistory,
		"sinks":          c.readSinks,
		"consumers":      c.readRelays,
	})
	if err == nil && level != "" {
		err = c.LogLevel.UnmarshalText([]byte(level))
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Config) readListen(v value) error {
	if err := text(&c.Listen)(v); err != nil {
		return err
	}
	if !IsAddress(c.Listen) {
		return v.mustBe("HOST:PORT, such as 127.0.0.1:8000")
	}
	return nil
}

// IsAddress reports whether text is HOST:PORT, as a server can listen on.
func IsAddress(text string) bool {
	_, port, _ := net.SplitHostPort(text)
	_, err := strconv.ParseUint(port, 10, 16)
	return err == nil
}

func (c *Config) readTLS(v value) error {
	return v.fields(fields{"cert_file": filePath(&c.CertFile), "key_file": filePath(&c.KeyFile)}, "cert_file", "key_file")
}

func retry(to *retrier.Config) reader {
	known := backoffFields(to)
	known["max_attempts"] = count(&to.MaxAttempts, math.MaxInt32)
	return func(v value) error { return v.fields(known) }
}

func backoffFields(to *retrier.Config) fields {
	return fields{
		"base_backoff":    duration(&to.BaseBackoff),
		"max_backoff":     duration(&to.MaxBackoff),
		"max_retry_after": duration(&to.MaxRetryAfter),
		"max_age":         duration(&to.MaxAge),
		"schedule":        schedule(&to.Schedule),
		"jitter_fraction": zeroMeans(retrier.NoJitter, &to.JitterFraction, 1, "a number from 0 to 1"),
	}
}

func schedule(to *[]time.Duration) reader {
	waits := each(func(v value) error {
		// Without its commas, [5s 5m] would be one wait of 5m5s.
		if text, _ := v.text(); regexp.MustCompile(`\pL\s+[\d.]`).MatchString(text) {
			return v.mustBe("one wait, such as 1h30m, with a comma before the next")
		}
		*to = append(*to, 0)
		return duration(&(*to)[len(*to)-1])(v)
	})
	return func(v value) error {
		if err := waits(v); err != nil || len(*to) > 0 {
			return err
		}
		return v.mustBe("a list of waits, such as [5s, 5m, 2h]")
	}
}

func (c *Config) readHistory(v value) error {
	err := feature(&c.history, func(h *parsec.History) fields {
		return fields{"for": duration(&h.For), "size": byteSize(&h.Size)}
	})(v)
	if c.history == nil {
		c.history = &parsec.History{Off: true}
	}
	return err
}

// Options returns the library's options, with new sinks. Close those that are
// an io.Closer after use.
func (c *Config) Options() (parsec.Options, error) {
	opts := parsec.Options{
		DLQURL: c.DLQ, OutboxURL: c.Outbox,
		MaxBodyBytes: c.maxBodyBytes, LeaseTTL: c.lease, StoreTimeout: c.storeTimeout,
		OutboxRetry: c.outboxRetry, History: c.history,
		SinkRetry: c.retry, PerSinkRetry: map[string]retrier.Config{}, PerSink: map[string]parsec.SinkOptions{},
	}
	for _, s := range c.sinks {
		built, err := s.open()
		if err != nil {
			return parsec.Options{}, err
		}
		opts.Sinks = append(opts.Sinks, built)
		opts.PerSinkRetry[s.name], opts.PerSink[s.name] = s.retry, s.limits
	}
	return opts, nil
}
