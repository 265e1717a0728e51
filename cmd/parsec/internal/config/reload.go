package config

import (
	"context"
	"io"
	"maps"
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/pemfile"
	"github.com/parsec/parsec/sink"
)

// Sinks are a server's sinks, by name.
type Sinks map[string]*servedSink

// servedSink is a sink that knows when its sends have ended.
type servedSink struct {
	// source and authority are the settings and the ca_file that it was made from.
	source, authority string
	inner             sink.Sink
	sending           atomic.Int64
	retired           atomic.Bool
}

// Reopen is Options for a server. Of the sinks that it has, those whose settings
// have not changed are kept, with their connections.
func (c *Config) Reopen(earlier Sinks) (parsec.Options, Sinks, error) {
	opts, err := c.Options()
	if err != nil {
		return opts, nil, err
	}
	sinks := Sinks{}
	for i, s := range c.sinks {
		authority, _ := pemfile.Read(s.files.ca) // Options has refused a file that cannot be read
		open := earlier[s.name]
		if open == nil || open.source != s.source || open.authority != string(authority) {
			open = &servedSink{source: s.source, authority: string(authority), inner: opts.Sinks[i]}
		}
		sinks[s.name], opts.Sinks[i] = open, sink.Wrap(open.inner, open.send)
	}
	return opts, sinks, nil
}

// Retire closes each sink that is not among kept, once its sends have ended.
func (ss Sinks) Retire(kept Sinks) {
	for name, s := range ss {
		if kept[name] != s {
			s.retired.Store(true)
			s.closeIfDone()
		}
	}
}

// send can follow a close, for a call that was between attempts. The built-in sinks allow that.
func (s *servedSink) send(ctx context.Context, m sink.Message) error {
	s.sending.Add(1)
	defer s.closeIfDone()
	defer s.sending.Add(-1)
	return s.inner.Send(ctx, m)
}

func (s *servedSink) closeIfDone() {
	if !s.retired.Load() || s.sending.Load() > 0 {
		return
	}
	if closer, ok := s.inner.(io.Closer); ok {
		_ = closer.Close()
	}
}

// NeedRestart returns the keys that a reload cannot apply, and that differ from
// those a server started with. It fails if that server must not take c.
func (c *Config) NeedRestart(started *Config) ([]string, error) {
	if started.hasKeys && !c.hasKeys { // as a failed write leaves it
		return nil, errcode.ConfigInvalid.Errorf("the config file is empty, which would remove every sink and token; if that is meant, restart")
	}
	sameRelay := func(a, b *relayConfig) bool { return a.at.source() == b.at.source() }
	same := map[string]bool{
		"listen":         c.Listen == started.Listen,
		"data_dir":       c.DataDir == started.DataDir,
		"dlq":            c.DLQ == started.DLQ,
		"outbox":         c.Outbox == started.Outbox,
		"tls":            (c.CertFile == "") == (started.CertFile == ""),
		"audit_log":      c.AuditLog == started.AuditLog,
		"log_format":     c.LogFormat == started.LogFormat,
		"lease":          c.lease == started.lease,
		"store_timeout":  c.storeTimeout == started.storeTimeout,
		"max_body_bytes": c.maxBodyBytes == started.maxBodyBytes,
		"history":        reflect.DeepEqual(c.history, started.history),
		"consumers":      slices.EqualFunc(c.relays, started.relays, sameRelay),
	}
	for _, r := range started.relays {
		if !c.HasSink(r.sinkName) {
			return nil, errcode.ConfigInvalid.Errorf("the sink %q is gone, but the running consumer of %s sends to it; keep it, or restart", r.sinkName, r.Source)
		}
		if !reflect.DeepEqual(c.retryOf(r.sinkName), started.retryOf(r.sinkName)) {
			same["retry (for consumers)"] = false
		}
	}
	maps.DeleteFunc(same, func(_ string, unchanged bool) bool { return unchanged })
	return slices.Sorted(maps.Keys(same)), nil
}
