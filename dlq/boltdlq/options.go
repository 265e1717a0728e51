package boltdlq

import (
	"context"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
)

// Option configures a Store.
type Option func(*config)

type config struct {
	dlq.Retention
	mustExist bool
}

// WithCapacity makes a sink's queue that holds n items refuse the next. The
// default, 0, is no bound.
func WithCapacity(n int64) Option {
	return func(c *config) { c.Capacity = n }
}

// WithMaxLen makes a sink's queue trim its oldest items, keeping at least n. It
// is an error beside a capacity.
func WithMaxLen(n int64) Option {
	return func(c *config) { c.MaxLen = n }
}

// WithMaxAge makes a dlq.Queue on the store delete items once they are d old. The
// default, 0, keeps them. In a URL it is max_age=30d.
func WithMaxAge(d time.Duration) Option {
	return func(c *config) { c.MaxAge = d }
}

// MustExist makes Open fail with dlq.ErrConfigInvalid, and create nothing, if
// there is no store at the path yet. The error also matches fs.ErrNotExist.
func MustExist() Option {
	return func(c *config) { c.mustExist = true }
}

// OpenURL is Open for "bolt:PATH", where PATH is taken as written, or for
// "bolt:///PATH", where it is percent-encoded. Either may have the options
// capacity, max_len and max_age. The given options apply after those in the URL.
func OpenURL(ctx context.Context, rawURL string, opts ...Option) (*Store, error) {
	path, retention, err := parseURL(rawURL)
	if err != nil {
		return nil, err
	}
	fromURL := func(c *config) { c.Retention = retention }
	return Open(ctx, path, append([]Option{fromURL}, opts...)...)
}

func parseURL(rawURL string) (path string, retention dlq.Retention, err error) {
	scheme, rest, _ := strings.Cut(rawURL, ":")
	// The question mark of a Windows long path does not start the options.
	afterPrefix := strings.TrimPrefix(rest, `\\?\`)
	path, rawQuery, _ := strings.Cut(afterPrefix, "?")
	path = rest[:len(rest)-len(afterPrefix)] + path

	if encoded, ok := strings.CutPrefix(path, "//"); ok {
		path, err = url.PathUnescape(encoded)
		if onDrive := strings.TrimPrefix(path, "/"); filepath.VolumeName(onDrive) != "" {
			path = onDrive
		}
	}
	query, queryErr := url.ParseQuery(rawQuery)
	if !strings.EqualFold(scheme, "bolt") || path == "" || err != nil || queryErr != nil {
		return "", retention, errcode.ConfigInvalid.Errorf("a bolt store's URL is bolt:PATH, such as bolt:dlq.db or bolt:/var/lib/parsec/dlq.db?capacity=100000")
	}
	if retention, err = dlq.RetentionFromURL(query); err != nil {
		return "", retention, err
	}
	if len(query) > 0 {
		return "", retention, errcode.ConfigInvalid.Errorf("a bolt store has no option %.64q; it takes capacity, max_len or max_age", slices.Sorted(maps.Keys(query))[0])
	}
	return path, retention, nil
}
