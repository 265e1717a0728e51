package cli

import (
	"context"
	"fmt"

	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/cmd/parsec/internal/config"
	"github.com/parsec/parsec/consumer"
)

// reporters puts each relay in status, readiness and metrics.
func reporters(relays []config.Relay) map[string]admin.Reporter {
	all := map[string]admin.Reporter{}
	for _, relay := range relays {
		name := relay.Source.String()
		for n := 2; all[name] != nil; n++ {
			name = fmt.Sprintf("%s#%d", relay.Source, n)
		}
		all[name] = func(ctx context.Context) admin.Report { return report(relay.Status(ctx)) }
	}
	return all
}

func report(s consumer.Status) admin.Report {
	return admin.Report{
		Healthy: s.Healthy, LastError: s.LastError,
		Gauges: map[string]int64{
			"backlog": s.Backlog, "pending": s.Pending, "delayed": s.Delayed, "oversized": s.Oversized, "dead_letters": s.DeadLetters,
		},
		Counters: map[string]int64{
			"handled": s.Handled, "retried": s.Retried, "put_off": s.PutOff, "dead_lettered": s.DeadLettered,
			"dropped": s.Dropped, "lost": s.Lost, "unreceived": s.Unreceived,
		},
	}
}
