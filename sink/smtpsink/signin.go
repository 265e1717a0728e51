package smtpsink

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/wneessen/go-mail/smtp"
	"golang.org/x/oauth2"
	"golang.org/x/sync/singleflight"
)

// The pause in signing in after a refusal starts at the second in a row, and doubles.
const (
	firstPause = time.Second
	maxPause   = 30 * time.Second
)

// account signs a sink in, and keeps it from doing so again and again while the
// server refuses: that gets an account locked, or its address banned.
type account struct {
	cfg      *Config
	fetching singleflight.Group

	mu sync.Mutex
	// token is kept until it expires or is refused. recent has the last two, to mask.
	token       *oauth2.Token
	recent      [2]string
	refusal     error
	pause       time.Duration
	pausedUntil time.Time
}

// paused returns the server's last refusal, if it is too soon to ask again.
func (a *account) paused() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Now().Before(a.pausedUntil) {
		return a.refusal
	}
	return nil
}

func (a *account) refused(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.token, a.refusal = nil, err
	if now := time.Now(); !now.Before(a.pausedUntil) {
		a.pausedUntil, a.pause = now.Add(a.pause), min(max(2*a.pause, firstPause), maxPause)
	}
}

func (a *account) accepted() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.pause, a.pausedUntil = 0, time.Time{}
}

// accessToken returns the token to sign in with, or "" if the sink uses none.
func (a *account) accessToken(ctx context.Context) (string, error) {
	if a.cfg.TokenSource == nil {
		return "", nil
	}
	// A TokenSource takes no context, so one call runs apart, for all who wait.
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case result := <-a.fetching.DoChan("", func() (any, error) { return a.fetch() }):
		token, _ := result.Val.(string)
		return token, result.Err
	}
}

func (a *account) fetch() (text string, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
		if err != nil {
			err = fmt.Errorf("getting an OAuth2 token: %w", err)
			a.refused(err)
		}
	}()
	a.mu.Lock()
	token := a.token
	a.mu.Unlock()
	if !token.Valid() {
		if token, err = a.cfg.TokenSource.Token(); err != nil {
			return "", err
		}
	}
	if token == nil || strings.TrimSpace(token.AccessToken) == "" {
		return "", errors.New("the token is empty")
	}
	text = strings.TrimSpace(token.AccessToken)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.token = token; text != a.recent[0] {
		a.recent = [2]string{text, a.recent[0]}
	}
	return text, nil
}

// mechanism chooses how to sign in, from the list that the server offers.
func (a *account) mechanism(list, token string) (smtp.Auth, error) {
	cfg, offered := a.cfg, strings.Fields(strings.ToUpper(list))
	// Config.validate has already refused a password on an open network.
	const allowUnencrypted = true
	switch {
	case token != "" && slices.Contains(offered, "XOAUTH2"):
		return smtp.XOAuth2Auth(cfg.Username, token), nil
	case token != "":
		return nil, fmt.Errorf("the server offers AUTH %q; signing in with a token needs XOAUTH2", list)
	case slices.Contains(offered, "PLAIN"):
		return smtp.PlainAuth("", cfg.Username, cfg.Password, cfg.Host, allowUnencrypted), nil
	case slices.Contains(offered, "LOGIN"):
		return smtp.LoginAuth(cfg.Username, cfg.Password, cfg.Host, allowUnencrypted), nil
	case slices.Contains(offered, "CRAM-MD5"):
		return smtp.CRAMMD5Auth(cfg.Username, cfg.Password), nil
	}
	return nil, fmt.Errorf("the server offers AUTH %q; a password needs PLAIN, LOGIN or CRAM-MD5, and XOAUTH2 needs oauth2 (in Go, TokenSource)", list)
}

// secrets lists the credentials, also as each mechanism sends them.
func (a *account) secrets() (secrets []string) {
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	if user, password := a.cfg.Username, a.cfg.Password; password != "" {
		return []string{password, encode(password), encode("\x00" + user + "\x00" + password)}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, token := range a.recent {
		if token != "" {
			secrets = append(secrets, token, encode("user="+a.cfg.Username+"\x01auth=Bearer "+token+"\x01\x01"))
		}
	}
	return secrets
}
