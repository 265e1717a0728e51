package redisdlq

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/internal/errcode"
)

// answerTimeout bounds the wait for a server's first answer, which the client's
// retries would otherwise multiply.
const answerTimeout = 5 * time.Second

// start checks the server and the data, and only then creates what is missing.
func (s *Store) start(ctx context.Context) error {
	if r := s.config.replicas; r.Count > 0 && s.conn.readTimeout > 0 && r.Timeout >= s.conn.readTimeout {
		return errcode.ConfigInvalid.Errorf("wait_timeout is %s, and must be below the client's read_timeout of %s", r.Timeout, s.conn.readTimeout)
	}
	if err := s.checkServers(ctx); err != nil {
		return err
	}
	if err := s.checkPermissions(ctx, s.keys("sink")[:coreKeys], storeCommands); err != nil {
		return err
	}
	registered, err := s.loadRegistry(ctx)
	switch {
	case err != nil:
		return err
	case len(registered) == 0 && s.config.mustExist:
		return errcode.ConfigInvalid.Errorf("%w there yet; check the address, the database number and the prefix", errcode.NoStore)
	}
	if err := s.checkTypes(ctx); err != nil || registered["format"] == formatVersion {
		return err
	}
	// This creates the store, or marks one of format 1 so that the earlier release
	// refuses it. The first sink to register waits for replicas, so opening need not.
	_, err = s.conn.do(ctx, s.scripts.register.call(ctx, []string{s.registry.key}, formatVersion, s.registry.identify(""), ""))
	if err != nil && !s.config.mustExist { // which admits a server that takes no writes
		return err
	}
	_, err = s.loadRegistry(ctx) // another opener's identity may have won
	return err
}

func (s *Store) checkServers(ctx context.Context) error {
	brief, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	servers, err := s.conn.inspect(brief)
	const advice = "check the address, and whether the server needs TLS (rediss)"
	switch {
	case err != nil && contextError(brief) != nil && contextError(ctx) == nil:
		return fmt.Errorf("no answer within %s; %s: %w", answerTimeout, advice, err)
	case errors.Is(err, redis.Nil):
		return errcode.ConfigInvalid.Errorf("no Sentinel knows a master of that name; check the name")
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return fmt.Errorf("the server hung up; %s: %w", advice, err)
	case err != nil:
		return err
	}
	for _, server := range servers {
		if err := server.check(s.conn.cluster != nil, s.config.allowEviction); err != nil {
			return err
		}
	}
	return nil
}

// checkPermissions asks whether the user may run commands, as lua/permit.lua takes them, on keys.
func (h *handle) checkPermissions(ctx context.Context, keys []string, commands string) error {
	reply, err := h.conn.do(ctx, build(reads+join("permit")).call(ctx, keys, commands))
	if redis.HasErrorPrefix(err, "Error compiling script") {
		return errcode.ConfigInvalid.Errorf("the server does not know script flags; Parsec needs Redis 7.0 or later")
	}
	if err != nil {
		return err
	}
	var refused []string
	for _, name := range list(reply) {
		refused = append(refused, text(name))
	}
	if len(refused) > 0 {
		return errcode.ConfigInvalid.Errorf("the Redis user may not run %s; widen its ACL", strings.Join(refused, ", "))
	}
	return nil
}

func (s *Store) checkTypes(ctx context.Context) error {
	var calls []*call
	for _, sink := range s.registry.sinks() {
		calls = append(calls, s.scripts.stat.call(ctx, s.keys(sink)))
	}
	if err := s.conn.doAll(ctx, calls...); err != nil {
		return err
	}
	for _, c := range calls {
		if c.Err() != nil {
			return c.Err()
		}
	}
	return nil
}
