package main

import (
	"fmt"
	"testing"

	"github.com/parsec/parsec/sink"
)

// shape is a kind of load on Park.
type shape struct {
	name                           string
	body, sinks, goroutines, calls int
}

// BenchmarkPark compares Park with one plain write for each message.
func BenchmarkPark(b *testing.B) {
	on(b, fourStores(), func(b *testing.B, _ *scope, server backend) {
		parks(b, server,
			shape{"lone", bodyBytes, 1, 1, 300},
			shape{"16B", 16, 1, writers, 2000},
			shape{"64KiB", 64 << 10, 1, writers, 256},
			shape{"4MiB", 4 << 20, 1, 4, 10},
			shape{"1-sink", bodyBytes, 1, writers, 2000},
			shape{"3-sinks", bodyBytes, 3, writers, 2000},
			shape{"500-sinks", bodyBytes, 500, writers, 2000},
		)
	})
}

func parks(b *testing.B, server backend, shapes ...shape) {
	for _, sh := range shapes {
		sub(b, sh.name, func(b *testing.B, s *scope) {
			f, log := newFixture(s, server(s), nil), server(s).plain(s, sh.goroutines)
			body, cause, calls := text(sh.body), exhausted(maxAttempts, errDeclined.Error()), scaled(sh.calls)
			names := make([]string, sh.sinks)
			for i := range names {
				names[i] = fmt.Sprint(topic, i)
			}
			park := func(i int) { must(f.queue.Park(s.ctx, names[i%sh.sinks], sink.Message{Body: body}, cause)) }
			empty := f.bytes()
			share(sh.sinks, sh.goroutines, park) // a sink's first write sets it up
			compare(b,
				load{calls: calls, goroutines: sh.goroutines, op: park},
				load{calls: calls, goroutines: sh.goroutines, op: func(int) { log.write([][]byte{body}) }})
			expect("items parked", depth(s, f.dlq)-sh.sinks, rounds*calls)
			expect("plain writes", log.count(), rounds*calls)
			b.ReportMetric(float64(f.bytes()-empty)/float64(sh.sinks+rounds*calls), "stored-B/item")
		})
	}
}
