package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/parsec/parsec/dlq"
)

func (a *app) startLogging(level slog.Leveler) {
	out, opts := escaping(a.Stderr), &slog.HandlerOptions{Level: level}
	if a.config.LogFormat == "json" {
		a.logger = slog.New(slog.NewJSONHandler(out, opts))
	} else {
		a.logger = slog.New(slog.NewTextHandler(out, opts))
	}
	redis.SetLogger(redisLogger{a.logger})
}

// redisLogger takes the Redis client's chatter, which the errors that follow it repeat.
type redisLogger struct{ *slog.Logger }

func (l redisLogger) Printf(ctx context.Context, format string, args ...any) {
	l.DebugContext(ctx, fmt.Sprintf(format, args...))
}

// auditor appends each event to the audit log, and gives it to logger. An event
// that cannot be written goes to stderr, since a full disk must not stop the
// discard that would make room.
func (a *app) auditor(logger *slog.Logger) func(dlq.AuditEvent) {
	return func(event dlq.AuditEvent) {
		logger.Info("audit", "event", event)
		line, _ := json.Marshal(event)
		if err := appendLine(a.config.AuditLog, line); err == nil {
			return
		} else if a.logger.Enabled(context.Background(), slog.LevelError) {
			a.logger.Error("cannot write the audit log", "error", err, "event", event)
		} else {
			a.note("Warning: cannot write the audit log (%v): %s", err, line)
		}
	}
}

// appendLine opens the file each time, so that it can be rotated. One write
// keeps the lines of several processes apart.
func appendLine(path string, line []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = io.WriteString(file, escape(string(line))+"\n")
	return errors.Join(err, file.Close())
}

// logParked logs twenty items at once and then one a second, and counts the rest.
func logParked(logger *slog.Logger) func(dlq.Item) {
	limiter := rate.NewLimiter(1, 20)
	var unlogged atomic.Int64
	return func(item dlq.Item) {
		if !limiter.Allow() {
			unlogged.Add(1)
			return
		}
		attrs := []any{
			"sink", item.Sink, "id", item.ID, "message_id", shorten(item.Message.ID, 100),
			"reason", item.Reason, "attempts", item.Attempts, "error", shorten(item.LastError, 300),
		}
		if n := unlogged.Swap(0); n > 0 {
			attrs = append(attrs, "others_not_logged", n)
		}
		logger.Warn("parked", attrs...)
	}
}
