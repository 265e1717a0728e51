package redisdlq_test

import (
	"context"
	"testing"

	"github.com/parsec/parsec/conformance"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/redisdlq"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/test/testserver"
)

func harness(url string) conformance.Harness {
	return conformance.Harness{New: func(t testing.TB, retention dlq.Retention) conformance.Storage {
		all := []redisdlq.Option{
			redisdlq.WithPrefix(newPrefix(t, url)), redisdlq.WithCapacity(retention.Capacity), redisdlq.WithMaxLen(retention.MaxLen),
		}
		return conformance.Storage{Open: func(ctx context.Context) (dlq.Store, error) {
			return redisdlq.OpenURL(ctx, url, all...)
		}}
	}}
}

func outboxHarness(url string) conformance.OutboxHarness {
	return conformance.OutboxHarness{New: func(t testing.TB, capacity int64) conformance.OutboxStorage {
		opts := []redisdlq.Option{redisdlq.WithPrefix(newPrefix(t, url)), redisdlq.WithCapacity(capacity)}
		return conformance.OutboxStorage{Open: func(ctx context.Context) (outbox.Store, error) {
			s, err := redisdlq.OpenURL(ctx, url, opts...)
			if err != nil {
				return nil, err
			}
			defer s.Close()
			return s.Outbox(ctx)
		}}
	}}
}

func conform(t *testing.T, url string) {
	conformance.Run(t, harness(url))
	t.Run("outbox", func(t *testing.T) { conformance.RunOutbox(t, outboxHarness(url)) })
}

func TestConformance(t *testing.T) {
	t.Parallel()
	conform(t, testserver.Redis(t).URL)
}

func TestConformanceCluster(t *testing.T) {
	t.Parallel()
	conform(t, testserver.RedisCluster(t, 0).URL)
}

func TestConformanceSentinel(t *testing.T) {
	t.Parallel()
	conform(t, testserver.RedisSentinel(t).URL+"?wait_replicas=1&wait_timeout=20s&read_timeout=30s")
}
