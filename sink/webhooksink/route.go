package webhooksink

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/parsec/parsec/internal/secret"
	"github.com/parsec/parsec/internal/urlport"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/internal/httppost"
	"github.com/parsec/parsec/sink/internal/recipient"
)

// target is where one message goes, and the keys that sign it.
type target struct {
	url  *url.URL
	keys [][]byte
	// guarded is set unless the operator named the host, as URL or as an exact allowed host.
	guarded bool
}

// Routes reports whether the sink has AllowedHosts or Resolve.
func (s *Sink) Routes() bool { return len(s.allowed) > 0 || s.resolve != nil }

// Endpoint returns the URL that m is bound for, or "" if it has none. The URL
// may be a secret.
func (s *Sink) Endpoint(ctx context.Context, m sink.Message) string {
	// If Resolve panics, it does so again in Send, where the retrier records it.
	defer func() { _ = recover() }()
	ctx, cancel := s.client.Attempt(ctx)
	defer cancel()
	to, err := s.route(ctx, m)
	if err != nil {
		return ""
	}
	return to.url.String()
}

func (s *Sink) route(ctx context.Context, m sink.Message) (target, error) {
	if s.resolve != nil {
		endpoint, err := s.resolve(ctx, m)
		if err != nil {
			return target{}, fmt.Errorf("resolve: %w", err)
		}
		to, err := s.resolved(endpoint)
		return to, sink.Terminal(err)
	}
	to, err := s.requested(m)
	return to, sink.Terminal(err)
}

func (s *Sink) resolved(endpoint Endpoint) (to target, err error) {
	if to.url, err = httppost.ParseURL(endpoint.URL); err != nil {
		return to, fmt.Errorf("resolve: the endpoint's URL %w", err)
	}
	if to.keys, err = parseKeys(endpoint.Secret, endpoint.Secrets); err != nil {
		return to, fmt.Errorf("resolve: the endpoint's %w", err)
	}
	if to.keys == nil {
		to.keys = s.home.keys
	}
	to.guarded = true
	return to, nil
}

// requested returns the target of m on a sink with no Resolve.
func (s *Sink) requested(m sink.Message) (target, error) {
	raw := m.Recipient[secret.RecipientURL]
	for key, value := range m.Recipient {
		if raw == "" && recipient.NamesURL(key, value) {
			return target{}, fmt.Errorf("recipient.%.64s would be ignored; a webhook's URL goes in recipient.url", key)
		}
	}
	if raw == "" {
		if s.home.url == nil {
			return target{}, errors.New("the message has no recipient.url, and the sink has no URL of its own")
		}
		return s.home, nil
	}
	u, err := httppost.ParseURL(raw)
	if err != nil {
		return target{}, fmt.Errorf("recipient.url %w", err)
	}
	if !slices.ContainsFunc(s.allowed, func(p hostPattern) bool { return p.matches(u) }) {
		return target{}, fmt.Errorf("recipient.url names %s, which is not among the sink's allowed hosts", u.Host)
	}
	named := s.home.url != nil && sameOrigin(s.home.url, u) ||
		slices.ContainsFunc(s.allowed, func(p hostPattern) bool { return !p.subdomains && p.matches(u) })
	return target{url: u, keys: s.home.keys, guarded: !named}, nil
}

// hostPattern is an entry of AllowedHosts.
type hostPattern struct {
	host       string // with subdomains, it keeps its leading dot
	port       string // empty for any
	subdomains bool
}

func parseHosts(entries []string) ([]hostPattern, error) {
	patterns := make([]hostPattern, len(entries))
	for i, entry := range entries {
		host, subdomains := strings.CutPrefix(strings.TrimSpace(entry), "*")
		u, err := url.Parse("//" + host)
		if err != nil || u.Host != host || strings.Trim(u.Hostname(), ".") == "" || strings.ContainsAny(host, "*,") ||
			subdomains != strings.HasPrefix(host, ".") || !urlport.Valid(u) {
			if strings.ContainsAny(entry, "/@?") {
				entry = secret.URL(entry)
			}
			return nil, fmt.Errorf("AllowedHosts[%d] is %q; write example.com, example.com:8443 or *.example.com", i, entry)
		}
		patterns[i] = hostPattern{host: hostname(u), port: u.Port(), subdomains: subdomains}
	}
	return patterns, nil
}

func (p hostPattern) matches(u *url.URL) bool {
	if p.port != "" && p.port != port(u) {
		return false
	}
	if p.subdomains {
		// An IPv6 address can end in any text, as its zone.
		return strings.HasSuffix(hostname(u), p.host) && !strings.HasPrefix(u.Host, "[")
	}
	return hostname(u) == p.host
}

// hostname lowers ASCII letters only: Unicode's rules would make some other
// hosts equal to a listed one.
func hostname(u *url.URL) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			r += 'a' - 'A'
		}
		return r
	}, u.Hostname())
}

func port(u *url.URL) string {
	switch {
	case u.Port() != "":
		return u.Port()
	case u.Scheme == "https":
		return "443"
	}
	return "80"
}

func sameOrigin(a, b *url.URL) bool {
	return a == b || a.Scheme == b.Scheme && hostname(a) == hostname(b) && port(a) == port(b)
}
