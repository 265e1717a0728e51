package httppost

import (
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// The status decides the outcome, so the body is worth only this much reading and waiting.
const (
	maxBodyBytes = 64 << 10
	maxBodyWait  = time.Second
)

// Failure is a POST that was not answered with 2xx.
type Failure struct {
	// Err is the network's error, or the status and the start of the response.
	// Its text may be long, and may repeat secrets.
	Err        error
	terminal   bool
	retryAfter time.Duration
}

// Mark puts on err, the caller's wording of f, the mark that f calls for, if any.
func (f *Failure) Mark(err error, terminal func(error) error, retryAfter func(error, time.Duration) error) error {
	switch {
	case f.terminal:
		return terminal(err)
	case f.retryAfter > 0:
		return retryAfter(err, f.retryAfter)
	}
	return err
}

func judge(resp *http.Response, cancel context.CancelFunc) *Failure {
	code := resp.StatusCode
	if code == http.StatusSwitchingProtocols {
		resp.Body = http.NoBody // the body is the bare connection, which no context ends
	}
	if resp.Body != http.NoBody {
		defer time.AfterFunc(maxBodyWait, cancel).Stop()
	}
	if code/100 == 2 {
		if resp.Body != http.NoBody {
			_, _ = io.CopyN(io.Discard, resp.Body, maxBodyBytes) // frees the connection for reuse
		}
		return nil
	}
	text := strings.TrimSpace(strconv.Itoa(code) + " " + http.StatusText(code))
	if code/100 == 3 {
		text += ": redirects are not followed; use the final URL"
	} else if body := readBody(resp.Body); body != "" {
		text += ": " + body
	}
	retried := code >= 500 || code == http.StatusRequestTimeout || code == http.StatusTooEarly || code == http.StatusTooManyRequests
	return &Failure{Err: errors.New(text), terminal: !retried, retryAfter: retryAfter(resp.Header, time.Now())}
}

func readBody(r io.Reader) string {
	body, err := io.ReadAll(io.LimitReader(r, maxBodyBytes))
	text := string(body)
	if err != nil || len(body) == maxBodyBytes {
		// The last word may be the start of a secret, which no mask would match.
		text = strings.TrimRightFunc(text, func(r rune) bool { return !unicode.IsSpace(r) && r != '"' })
	}
	return strings.TrimSpace(text)
}

// retryAfter reads the Retry-After header. Junk is zero.
func retryAfter(header http.Header, now time.Time) time.Duration {
	value := header.Get("Retry-After")
	if strings.Trim(value, "0123456789.") == "" {
		seconds, _ := strconv.ParseFloat(value, 64) // zero for junk, +Inf if out of range
		if seconds >= math.MaxInt64/float64(time.Second) {
			return math.MaxInt64
		}
		return time.Duration(seconds * float64(time.Second))
	}
	at, err := parseDate(value)
	if err != nil {
		return 0
	}
	// The date is by the server's clock. If that is behind ours, count from it.
	if sent, err := parseDate(header.Get("Date")); err == nil && sent.Before(now) {
		now = sent
	}
	return max(at.Sub(now), 0)
}

// parseDate reads HTTP's own dates, and the two spellings that servers send by mistake.
func parseDate(value string) (time.Time, error) {
	for _, layout := range [...]string{time.RFC1123Z, time.RFC3339} {
		if at, err := time.Parse(layout, value); err == nil {
			return at, nil
		}
	}
	return http.ParseTime(strings.Replace(value, " UTC", " GMT", 1))
}
