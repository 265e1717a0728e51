package redisdlq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/redisurl"
)

// handle is one user of a conn: a store, or an outbox.
type handle struct {
	config config
	conn   *conn
	closed atomic.Bool
}

func newHandle(conn *conn, c config) *handle {
	conn.users.Add(1)
	return &handle{config: c, conn: conn}
}

// Close closes the client that OpenURL made, once the store and its outbox are both closed.
func (h *handle) Close() error {
	if h.closed.Swap(true) {
		return nil
	}
	return h.conn.release()
}

func (h *handle) location() string {
	if strings.Contains(h.conn.address, "?") {
		return h.conn.address + "&prefix=" + h.config.prefix
	}
	return h.conn.address + "?prefix=" + h.config.prefix
}

// ready returns the reason, if any, why a call must not start.
func (h *handle) ready(ctx context.Context) error {
	if h.closed.Load() {
		return errcode.Unavailable.Errorf("the store at %s is closed", h.location())
	}
	return ctx.Err()
}

// failed gives an error its code, its place, and a remedy where one is known.
func (h *handle) failed(ctx context.Context, doing string, err error) error {
	code, remedy := errcode.Unavailable, redisurl.TLSRemedy(err)
	switch {
	case errcode.Of(err) != "":
		code = errcode.Of(err)
	case redis.IsOOMError(err):
		code, remedy = errcode.Overflow, "; replay, discard or cancel some items, or raise maxmemory"
	case redis.IsReadOnlyError(err):
		remedy = "; the server is now a replica, so point its address at the master, or use Sentinel"
	case redis.IsAuthError(err):
		code, remedy = errcode.ConfigInvalid, "; check the user name and password"
	case redis.IsPermissionError(err):
		code, remedy = errcode.ConfigInvalid, "; widen the user's ACL"
	case redis.HasErrorPrefix(err, "WRONGTYPE"):
		code, remedy = errcode.ConfigInvalid, "; rename that key, or choose another prefix"
	case redis.HasErrorPrefix(err, "FORMAT"), redis.HasErrorPrefix(err, "DB index"), redis.HasErrorPrefix(err, "This instance has cluster support disabled"):
		code = errcode.ConfigInvalid
	default:
		if ended := contextError(ctx); ended != nil && !errors.Is(err, ended) {
			err = fmt.Errorf("%w: %w", ended, err)
		}
	}
	return code.Errorf("%s at %s: %w%s", doing, h.location(), oneLine{err}, remedy)
}

// oneLine is for go-redis's errors that have a line for each Sentinel.
type oneLine struct{ error }

func (e oneLine) Error() string { return strings.ReplaceAll(e.error.Error(), "\n", "; ") }
func (e oneLine) Unwrap() error { return e.error }
