package config

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"math"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/parsec/parsec/internal/secret"
	"github.com/parsec/parsec/internal/urlport"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/smtpsink"
)

// smtp adds the keys of a mail sink to known. concurrency is the sink's own key.
func smtp(known fields, concurrency *int) builder {
	var cfg smtpsink.Config
	var client clientcredentials.Config
	known["host"], known["port"] = text(&cfg.Host), count(&cfg.Port, math.MaxUint16)
	known["tls"], known["timeout"] = choice(&cfg.TLS, "starttls", "implicit", "none"), duration(&cfg.Timeout)
	known["username"], known["password"] = text(&cfg.Username), text(&cfg.Password)
	known["from"], known["hello"] = text(&cfg.From), text(&cfg.Hello)
	known["oauth2"] = oauth2Client(&client)
	return func(name string, trust *tls.Config) (sink.Sink, error) {
		cfg.TLSConfig, cfg.Concurrency = trust, *concurrency
		if client.TokenURL != "" {
			cfg.TokenSource = newTokenSource(client, trust, cfg.Timeout)
		}
		return smtpsink.New(name, cfg)
	}
}

func oauth2Client(to *clientcredentials.Config) reader {
	return func(v value) error {
		err := v.fields(fields{
			"token_url": text(&to.TokenURL), "client_id": text(&to.ClientID), "client_secret": text(&to.ClientSecret), "scopes": textList(&to.Scopes),
		}, "token_url", "client_id", "client_secret")
		if err != nil {
			return err
		}
		to.TokenURL, to.ClientID, to.ClientSecret = strings.TrimSpace(to.TokenURL), strings.TrimSpace(to.ClientID), strings.TrimSpace(to.ClientSecret)
		u, err := url.Parse(to.TokenURL)
		if err != nil || u.Hostname() == "" || !urlport.Valid(u) || u.Scheme != "https" && (u.Scheme != "http" || !secret.IsLoopback(u.Hostname())) {
			return v.errorf("token_url must be an https:// URL, or an http:// one on loopback")
		}
		return nil
	}
}

// tokenSource asks for a new token at each call: the sink keeps one for as long
// as the mail server takes it.
type tokenSource struct {
	credentials clientcredentials.Config
	client      *http.Client
	secrets     []string
}

func newTokenSource(credentials clientcredentials.Config, trust *tls.Config, timeout time.Duration) *tokenSource {
	basic := url.QueryEscape(credentials.ClientID) + ":" + url.QueryEscape(credentials.ClientSecret)
	return &tokenSource{
		credentials: credentials,
		secrets:     append(secret.InURL(credentials.TokenURL), credentials.ClientSecret, base64.StdEncoding.EncodeToString([]byte(basic))),
		client: &http.Client{
			Timeout:   cmp.Or(timeout, 30*time.Second),
			Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: trust, DisableKeepAlives: true},
			// A redirect could carry the client's secret to another host.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
}

func (s *tokenSource) Token() (*oauth2.Token, error) {
	token, err := s.credentials.Token(context.WithValue(context.Background(), oauth2.HTTPClient, s.client))
	if err == nil {
		return token, nil
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	return nil, secret.Reword(err, secret.Excerpt(err.Error(), s.secrets))
}
