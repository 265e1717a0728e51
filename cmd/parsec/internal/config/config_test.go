package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
)

func lookup(name string) (string, bool) {
	value, set := map[string]string{"TRICK": "hunter2\ndlq: ${X}", "EMPTY": ""}[name]
	return value, set
}

func TestValues(t *testing.T) {
	const file = `dlq: bolt:dlq.db?max_len=5
token: ${TRICK}$${X}
retry: {jitter_fraction: 0}
sinks:
  a: &a {type: webhook, url: "http://localhost/", breaker: true, auto_replay: {rate: 0, max_age: 3d}}
  b: {<<: *a, breaker: false}
`
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(file)
	dir := t.TempDir()
	for _, saved := range []string{file, "\ufeff" + strings.ReplaceAll(file, "\n", "\r\n"), utf16} {
		c, err := Parse(filepath.Join(dir, "p.yaml"), []byte(saved), lookup)
		if err != nil {
			t.Fatal(err)
		}
		opts, err := c.Options()
		a, b := opts.PerSink["a"], opts.PerSink["b"]
		if err != nil || opts.DLQURL != "bolt:"+filepath.Join(dir, "dlq.db")+"?max_len=5" || c.Token != "hunter2\ndlq: ${X}${X}" ||
			opts.SinkRetry.JitterFraction != retrier.NoJitter || a.Breaker == nil || b.Breaker != nil ||
			*b.AutoReplay != (parsec.AutoReplay{Rate: dlq.Unlimited, MaxAge: 72 * time.Hour}) {
			t.Errorf("got %+v, %+v, %v", c, opts, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	bomb := "a0: &a0 [x]\n"
	for i := range 20 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	for file, want := range map[string]string{
		"\nlisen: x":                                    "line 2: lisen: unknown key",
		"\ntoken: ${NOPE}":                              "line 2: token: the variable NOPE is not set",
		"token: ${EMPTY}":                               "is empty",
		"token: *hunter2":                               "names no anchor",
		"lease: ${TRICK}":                               "with its unit",
		"lease: 1s\nlease: 2s":                          "line 2: lease: the key is set twice",
		"dlq: host=h password=hunter2":                  "must start with",
		"retry: {schedule: [5s 5m 2h]}":                 "with a comma",
		"retry: {max_attempts: 0}":                      "retry.max_attempts",
		"sinks: {a: {type: smtp, password: x,hunter2}}": "unknown key",
		"sinks:\n a:\n  type: webhook\n  url: http://localhost/\n  secret: hunter2!": "line 5: sinks.a: secret",
		"consumers: [{redis: 'redis://localhost', sink: a}]":                         "exactly one of",
		"lease: 1s\n---\nlease: 2s":                                                  "second YAML document",
		"a: &a [*a]":                                                                 "deeper than",
		strings.Repeat("[", 100) + strings.Repeat("]", 100):                          "deeper than",
		strings.Repeat("[", 500_000):                                                 "not valid YAML",
		strings.Repeat("#", 2<<20):                                                   "1 MiB",
		bomb:                                                                         "aliases followed",
	} {
		_, err := Parse("p.yaml", []byte(file), lookup)
		if !errors.Is(err, parsec.ErrConfigInvalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.50q: got %v, want %q and no secret", file, err, want)
		}
	}
}
