package redisdlq_test

import (
	"context"
	"testing"

	"github.com/parsec/parsec/conformance"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/redisdlq"
	"github.com/parsec/parsec/test/testserver"
)

func harness(url string, opts ...redisdlq.Option) conformance.Harness {
	return conformance.Harness{New: func(t testing.TB, retention dlq.Retention) conformance.Storage {
		all := append([]redisdlq.Option{
			redisdlq.WithPrefix(newPrefix(t, url)), redisdlq.WithCapacity(retention.Capacity), redisdlq.WithMaxLen(retention.MaxLen),
		}, opts...)
		return conformance.Storage{Open: func(ctx context.Context) (dlq.Store, error) {
			return redisdlq.OpenURL(ctx, url, all...)
		}}
	}}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	conformance.Run(t, harness(testserver.Redis(t).URL))
}

func TestConformanceCluster(t *testing.T) {
	t.Parallel()
	conformance.Run(t, harness(testserver.RedisCluster(t, 0).URL))
}

func TestConformanceSentinel(t *testing.T) {
	t.Parallel()
	conformance.Run(t, harness(testserver.RedisSentinel(t).URL+"?read_timeout=30s", redisdlq.WithReplicas(1, replicaPatience)))
}
