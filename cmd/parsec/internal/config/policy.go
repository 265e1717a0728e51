package config

import (
	"math"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
)

// policyFields returns the keys that say how any kind of sink is sent to.
func (s *sinkConfig) policyFields() fields {
	return fields{
		"retry":          retry(&s.retry),
		"rate":           positive(&s.limits.Rate),
		"concurrency":    count(&s.limits.Concurrency, 100_000),
		"breaker":        s.readBreaker,
		"tenant_rate":    positive(&s.limits.TenantRate),
		"outbox_retry":   retry(&s.limits.OutboxRetry),
		"unique_for":     s.readUniqueFor,
		"on_dead_letter": choice(&s.limits.OnDeadLetter, string(parsec.Hold), string(parsec.Continue)),
		"id_header":      s.readIDHeader,
		"auto_replay":    feature(&s.limits.AutoReplay, autoReplayFields),
	}
}

func (s *sinkConfig) readUniqueFor(v value) error {
	if err := duration(&s.limits.UniqueFor)(v); err != nil || s.limits.UniqueFor <= 3653*24*time.Hour {
		return err
	}
	return v.mustBe("at most ten years")
}

func (s *sinkConfig) readIDHeader(v value) error {
	if err := text(&s.idHeader)(v); err != nil {
		return err
	}
	if !httpguts.ValidHeaderFieldName(s.idHeader) {
		return v.mustBe("the name of a header, such as X-GitHub-Delivery")
	}
	return nil
}

// IDHeaders returns the id_header of each sink that has one.
func (c *Config) IDHeaders() map[string]string {
	bySink := map[string]string{}
	for _, s := range c.sinks {
		if s.idHeader != "" {
			bySink[s.name] = s.idHeader
		}
	}
	return bySink
}

func (s *sinkConfig) readBreaker(v value) error {
	err := feature(&s.limits.Breaker, breakerFields)(v)
	s.limits.NoBreaker = s.limits.Breaker == nil
	return err
}

func breakerFields(b *parsec.Breaker) fields {
	return fields{"failures": count(&b.Failures, math.MaxInt32), "probe_after": duration(&b.ProbeAfter)}
}

func autoReplayFields(a *parsec.AutoReplay) fields {
	return fields{
		"every":      duration(&a.Every),
		"rate":       zeroMeans(dlq.Unlimited, &a.Rate, math.MaxFloat64, "a number of messages a second, or 0 for no limit"),
		"max_rounds": count(&a.MaxRounds, math.MaxInt32),
		"max_age":    duration(&a.MaxAge),
	}
}
