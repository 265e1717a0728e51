package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/sink"
)

// command is one thing that a user asks, in Go and on the command line. Either
// way it yields a number, which must be want.
type command struct {
	name string
	// items is how many one call handles, and sends how many reach the receiver.
	want, items, sends int

	// targets, if set, fills the outbox and returns an id for each of n calls. Otherwise the ids are dead letters'.
	targets func(f *fixture, n int) []string
	// prepare, if set, puts the store back as the command needs it, before each round.
	prepare func(*fixture)
	call    func(svc service.Service, id string) int

	line  string
	input []byte
	// read is nil if the number is that of the output's lines.
	read func(payload) int
}

// payload has the fields of the binary's results that the checks read.
type payload struct {
	Count, Delivered, Queued, Discarded, Imported int
	Cancelled, Outbox                             int
	SentNow                                       int `json:"sent_now"`
	// Receipts is a list in the history, and a count in a backup.
	Receipts                               json.RawMessage
	Changed                                bool
	Items, Causes, Sinks, Matches, Tenants []json.RawMessage
	Body, ID                               string
	Outcome                                dlq.Outcome
}

func one(ok bool) int {
	if ok {
		return 1
	}
	return 0
}

// commands are for a dead-letter queue of the given size.
func commands(s *scope, size int) []command {
	ctx, all := s.ctx, service.Selection{Sink: topic}
	m, lines := sink.Message{Body: text(bodyBytes)}, min(scaled(service.MaxBatch), service.MaxBatch)
	batch, file := slices.Repeat([]sink.Message{m}, lines), bytes.Repeat(fmt.Appendf(nil, "{\"body\":%q}\n", m.Body), lines)
	publishAll := func(async bool, want dlq.Outcome) func(service.Service, string) int {
		return func(svc service.Service, _ string) (n int) {
			for _, result := range must(svc.PublishBatch(ctx, service.Target{Sink: topic, Async: async}, batch)) {
				n += one(result.Outcome == want)
			}
			return n
		}
	}
	delivered := func(p payload) int { return one(p.Outcome == dlq.Delivered) }

	refill := func(f *fixture) { f.fill(size) }
	var export bytes.Buffer
	within(ctx, func(s *scope) {
		f := newFixture(s, memoryPlace{}, nil)
		refill(f)
		must(f.queue.Export(ctx, &export, topic, dlq.Filter{}))
	})

	return []command{{
		name: "status", want: 1,
		call: func(svc service.Service, _ string) int { return len(must(svc.Status(ctx)).Sinks) },
		line: "--json", read: func(p payload) int { return len(p.Sinks) },
	}, {
		name: "count", want: size,
		call: func(svc service.Service, _ string) int { return int(must(svc.Count(ctx, all))) },
		line: "dlq count SINK", read: func(p payload) int { return p.Count },
	}, {
		name: "list", want: pageSize,
		call: func(svc service.Service, _ string) int { return len(must(svc.List(ctx, all, pageSize, "")).Items) },
		line: "dlq list SINK --limit PAGE", read: func(p payload) int { return len(p.Items) },
	}, {
		name: "show", want: bodyBytes,
		call: func(svc service.Service, id string) int { return len(must(svc.Show(ctx, id)).Item.Body) },
		line: "dlq show ID", read: func(p payload) int { return len(p.Body) },
	}, {
		name: "causes", want: faults, items: size,
		call: func(svc service.Service, _ string) int { return len(must(svc.Causes(ctx, all)).Causes) },
		line: "dlq causes SINK", read: func(p payload) int { return len(p.Causes) },
	}, {
		name: "search", items: size,
		call: func(svc service.Service, _ string) int {
			return len(must(svc.List(ctx, service.Selection{Sink: topic, Filter: dlq.Filter{Search: "zebra"}}, pageSize, "")).Items)
		},
		line: "dlq list SINK --search zebra", read: func(p payload) int { return len(p.Items) },
	}, {
		name: "export", want: size, items: size,
		call: func(svc service.Service, _ string) int {
			var lines lineCounter
			must(svc.Export(ctx, &lines, all))
			return int(lines)
		},
		line: "dlq export SINK",
	}, {
		name: "publish", want: 1, sends: 1,
		call: func(svc service.Service, _ string) int {
			return one(must(svc.Publish(ctx, service.Target{Sink: topic}, m)).Outcome == dlq.Delivered)
		},
		line: "publish SINK --body " + string(m.Body), read: delivered,
	}, {
		name: "publish-file", want: lines, items: lines, sends: lines,
		call: publishAll(false, dlq.Delivered),
		line: "publish SINK --file -", input: file, read: func(p payload) int { return p.Delivered },
	}, {
		name: "replay", want: 1, sends: 1,
		call: func(svc service.Service, id string) int {
			return one(must(svc.Replay(ctx, id, nil)).Outcome == dlq.Delivered)
		},
		line: "dlq replay ID", read: delivered,
	}, {
		name: "discard", want: 1,
		call: func(svc service.Service, id string) int { return must(svc.Discard(ctx, id, false)).Discarded },
		line: "dlq discard ID", read: func(p payload) int { return one(p.ID != "") },
	}, {
		name: "replay-all", want: size, items: size, sends: size, prepare: refill,
		call: func(svc service.Service, _ string) int { return int(must(svc.ReplayAll(ctx, everything())).Delivered) },
		line: "dlq replay --sink SINK --all --rate 0 --yes", read: func(p payload) int { return p.Delivered },
	}, {
		name: "discard-all", want: size, items: size, prepare: refill,
		call: func(svc service.Service, _ string) int {
			return int(must(svc.DiscardAll(ctx, dlq.Bulk{Sink: topic, All: true})).Discarded)
		},
		line: "dlq discard --sink SINK --all --yes", read: func(p payload) int { return p.Discarded },
	}, {
		name: "import", want: size, items: size,
		prepare: func(f *fixture) { must(f.queue.DiscardAll(ctx, dlq.Bulk{Sink: topic, All: true})) },
		call: func(svc service.Service, _ string) int {
			return int(must(svc.Import(ctx, bytes.NewReader(export.Bytes()), dlq.CopyOptions{})).Imported)
		},
		line: "dlq import -", input: export.Bytes(), read: func(p payload) int { return p.Imported },
	}, {
		name: "publish-file-async", want: lines, items: lines,
		call: publishAll(true, dlq.Queued),
		line: "publish SINK --file - --async", input: file, read: func(p payload) int { return p.Queued },
	}}
}
