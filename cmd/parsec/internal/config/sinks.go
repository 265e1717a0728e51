package config

import (
	"crypto/tls"
	"slices"
	"strconv"
	"strings"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/sinkname"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/slacksink"
	"github.com/parsec/parsec/sink/webhooksink"
)

type sinkConfig struct {
	at       value
	name     string
	retry    retrier.Config
	limits   parsec.SinkOptions
	idHeader string
	files    tlsFiles
	build    builder
	// source is what the file says of the sink itself, without its policy.
	source string
}

// builder makes a sink, which makes no connection before its first send.
type builder func(name string, trust *tls.Config) (sink.Sink, error)

func (c *Config) readSinks(v value) error {
	entries, err := v.entries()
	for _, e := range entries {
		if sinkname.Check(e.key) != nil {
			return e.errorf("a sink's name is 1 to 128 letters, digits, '.', '_' and '-'")
		}
		s := &sinkConfig{at: e.value, name: e.key}
		if err := s.read(e.value); err != nil {
			return err
		}
		c.sinks = append(c.sinks, s)
	}
	return err
}

func (s *sinkConfig) read(v value) error {
	entries, err := v.entries()
	if err != nil {
		return err
	}
	i := slices.IndexFunc(entries, func(e entry) bool { return e.key == "type" })
	if i < 0 {
		return v.errorf("type is missing; set it to webhook, smtp or slack")
	}
	var kind string
	known := s.policyFields()
	for _, e := range entries {
		if known[e.key] == nil || e.key == "concurrency" { // a mail sink takes that as its own
			s.source += strconv.Quote(e.key) + e.source()
		}
	}
	known["type"] = choice(&kind, "webhook", "smtp", "slack")
	s.files.addFields(known)
	if err := known["type"](entries[i].value); err != nil {
		return err
	}
	var required []string
	switch kind {
	case "webhook":
		s.build = webhook(known)
	case "smtp":
		s.build, required = smtp(known, &s.limits.Concurrency), []string{"host", "from"}
	case "slack":
		s.build, required = slack(known), []string{"url"}
	}
	if err := v.fields(known, required...); err != nil {
		return err
	}
	if err := s.files.check(); err != nil {
		return v.errorf("%w", err)
	}
	if _, err := s.build(s.name, nil); err != nil {
		return locate(v, entries, err)
	}
	return nil
}

// locate rewords a sink's refusal of its settings with the file's names for
// them, on the line of the first that it names.
func locate(v value, entries []entry, refusal error) error {
	_, text, _ := strings.Cut(refusal.Error(), `": `)
	text = strings.NewReplacer(
		"fields ", "", "field ", "", "set it, AllowedHosts or Resolve", "set it or allowed_hosts", "AllowedHosts", "allowed_hosts",
		"AllowedNetworks", "allowed_networks", "TerminalStatuses", "terminal_statuses", "TokenSource", "oauth2",
		"URL is", "url is", "URL must", "url must", "URL has", "url has", "TLS is", "tls is", "Secret", "secret", "Headers", "headers",
		"Host", "host", "Port", "port", "Username", "username", "Password", "password", "From", "from", "Hello", "hello",
	).Replace(text)
	for _, e := range entries {
		if strings.HasPrefix(strings.ToLower(text), e.key) {
			v.line = e.line
		}
	}
	return v.errorf("%s", text)
}

// webhook and slack add their own keys to known.

func webhook(known fields) builder {
	var cfg webhooksink.Config
	known["url"], known["secret"], known["timeout"] = text(&cfg.URL), text(&cfg.Secret), duration(&cfg.Timeout)
	known["headers"], known["allowed_hosts"] = textMap(&cfg.Headers), textList(&cfg.AllowedHosts)
	known["secrets"], known["allowed_networks"] = textList(&cfg.Secrets), textList(&cfg.AllowedNetworks)
	known["terminal_statuses"] = statuses(&cfg.TerminalStatuses)
	return func(name string, trust *tls.Config) (sink.Sink, error) {
		cfg.TLSConfig = trust
		return webhooksink.New(name, cfg)
	}
}

func slack(known fields) builder {
	var cfg slacksink.Config
	known["url"], known["markdown"], known["timeout"] = text(&cfg.URL), boolean(&cfg.Markdown), duration(&cfg.Timeout)
	known["terminal_statuses"] = statuses(&cfg.TerminalStatuses)
	return func(name string, trust *tls.Config) (sink.Sink, error) {
		cfg.TLSConfig = trust
		return slacksink.New(name, cfg)
	}
}

// statuses reads a list of failing HTTP statuses. An empty list is not nil,
// which would mean the default.
func statuses(to *[]int) reader {
	return func(v value) error {
		if v.isNull() {
			return v.errorf("it is empty; list the statuses, or write [] for none")
		}
		*to = []int{}
		return each(func(item value) error {
			*to = append(*to, 0)
			return parsed(&(*to)[len(*to)-1], "a status from 300 to 599", func(s string) (int, bool) {
				status, err := strconv.Atoi(s)
				return status, err == nil
			})(item)
		})(v)
	}
}

func (s *sinkConfig) open() (sink.Sink, error) {
	trust, err := s.files.load()
	if err != nil {
		return nil, s.at.errorf("%w", err)
	}
	return s.build(s.name, trust)
}

// HasAnySink reports whether any sink is configured.
func (c *Config) HasAnySink() bool { return len(c.sinks) > 0 }

// HasSink reports whether a sink has this name.
func (c *Config) HasSink(name string) bool { return c.sink(name) != nil }

func (c *Config) sink(name string) *sinkConfig {
	if i := slices.IndexFunc(c.sinks, func(s *sinkConfig) bool { return s.name == name }); i >= 0 {
		return c.sinks[i]
	}
	return nil
}

// AddWebhook adds a webhook sink with nothing but a URL.
func (c *Config) AddWebhook(name, url string) error {
	if c.HasSink(name) {
		return errcode.ConfigInvalid.Errorf("two sinks are named %q; rename one", name)
	}
	build := func(name string, _ *tls.Config) (sink.Sink, error) {
		return webhooksink.New(name, webhooksink.Config{URL: url})
	}
	if _, err := build(name, nil); err != nil {
		return err
	}
	c.sinks = append(c.sinks, &sinkConfig{name: name, build: build, source: url})
	return nil
}
