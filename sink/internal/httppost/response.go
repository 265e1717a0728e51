package httppost

import (
	"context"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/parsec/parsec/sink"
)

// Where the status decides the outcome, the body is worth only this much reading and waiting.
const (
	maxBodyBytes = 64 << 10
	maxBodyWait  = time.Second
)

// Response is a receiver's answer, and what it means for the message.
type Response struct {
	Status int
	// Body is the start of the body. It may be long, and may repeat secrets.
	Body string
	// BodyErr is why the body broke off, if it did.
	BodyErr error
	// Terminal and Throttled apply to a failure. Wait is from Retry-After.
	Terminal, Throttled bool
	Wait                time.Duration
}

// OK reports whether the status is 2xx.
func (r Response) OK() bool { return r.Status/100 == 2 }

// Mark puts on err, the sink's wording of a failure, the mark that r calls for, if any.
func (r Response) Mark(err error) error {
	switch {
	case r.Terminal:
		return sink.Terminal(err)
	case r.Throttled:
		return sink.RetryAfter(err, r.Wait)
	}
	return err
}

// Describe words a failing status and the masked start of its body.
func Describe(status int, excerpt string) string {
	text := strings.TrimSpace(strconv.Itoa(status) + " " + http.StatusText(status))
	switch {
	case status/100 == 3:
		return text + ": redirects are not followed; use the final URL"
	case excerpt != "":
		return text + ": " + excerpt
	}
	return text
}

func (c *Client) read(resp *http.Response, cancel context.CancelFunc, bodyDecides bool) Response {
	r := Response{Status: resp.StatusCode, Terminal: slices.Contains(c.terminal, resp.StatusCode)}
	// After a 101 the body is the bare connection, which no context ends.
	if resp.Body != http.NoBody && r.Status != http.StatusSwitchingProtocols {
		if !bodyDecides || !r.OK() {
			defer time.AfterFunc(maxBodyWait, cancel).Stop()
		}
		r.Body, r.BodyErr = readBody(resp.Body) // which also frees the connection for reuse
	}
	if resp.Header["Retry-After"] != nil {
		r.Throttled, r.Wait = true, retryAfter(resp.Header, time.Now())
	}
	r.Throttled = r.Throttled || r.Status == http.StatusTooManyRequests
	return r
}

func readBody(r io.Reader) (string, error) {
	body, err := io.ReadAll(io.LimitReader(r, maxBodyBytes))
	if err != nil {
		// The last word may be the start of a secret, which no mask would match.
		return strings.TrimRightFunc(string(body), func(r rune) bool { return !unicode.IsSpace(r) && r != '"' }), err
	}
	return string(body), nil
}

// retryAfter reads the Retry-After header. Junk is zero.
func retryAfter(header http.Header, now time.Time) time.Duration {
	// Nobody asks for a wait of 31 years: from there, a number is a Unix time.
	const unixSeconds, unixMillis, beyond = 1e9, 1e12, 1e13
	value := header.Get("Retry-After")
	at, err := parseDate(value)
	if strings.Trim(value, "0123456789.") == "" {
		switch n, _ := strconv.ParseFloat(value, 64); { // zero for junk, +Inf if out of range
		case n < unixSeconds:
			return time.Duration(n * float64(time.Second))
		case n < unixMillis:
			at = time.UnixMilli(int64(n * 1000))
		case n < beyond:
			at = time.UnixMilli(int64(n))
		default:
			return math.MaxInt64
		}
	} else if err != nil {
		return 0
	}
	// The time is by the server's clock. If that is behind ours, count from it.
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
