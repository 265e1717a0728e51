package rpc

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/internal/when"
	pb "github.com/parsec/parsec/proto/parsec/v1"
)

// convert converts between a small result and its message, which have the same
// JSON. It passes on the error that came with the result.
func convert[To, From any](from From, err error) (To, error) {
	var to To
	text, failed := json.Marshal(from)
	if failed == nil {
		failed = json.Unmarshal(text, &to)
	}
	return to, cmp.Or(err, failed)
}

func filterToWire(f dlq.Filter) *pb.Filter {
	text := func(t time.Time) string {
		if t.IsZero() {
			return ""
		}
		return t.UTC().Format(time.RFC3339Nano)
	}
	return &pb.Filter{
		Since: text(f.Since), Until: text(f.Until), Reason: string(f.Reason),
		Error: f.Error, Search: f.Search, Recipient: f.Recipient, Cause: f.Cause,
	}
}

func filterFromWire(w *pb.Filter) (_ dlq.Filter, err error) {
	bound := func(name, text string) time.Time {
		if text == "" {
			return time.Time{}
		}
		t, bad := when.Bound(text)
		if bad != nil {
			err = fmt.Errorf("%s: %w", name, bad)
		}
		return t
	}
	f := dlq.Filter{
		Since: bound("since", w.GetSince()), Until: bound("until", w.GetUntil()), Reason: dlq.Reason(w.GetReason()),
		Error: w.GetError(), Search: w.GetSearch(), Recipient: w.GetRecipient(), Cause: w.GetCause(),
	}
	return f, err
}

func selectionToWire(s service.Selection) *pb.Selection {
	return &pb.Selection{Sink: s.Sink, Filter: filterToWire(s.Filter), Outbox: s.Outbox}
}

// SelectionFromWire reads a request's selection.
func SelectionFromWire(w *pb.Selection) (service.Selection, error) {
	f, err := filterFromWire(w.Filter)
	return service.Selection{Sink: w.Sink, Filter: f, Outbox: w.Outbox}, err
}

func bulkToWire(b dlq.Bulk) *pb.BulkRequest {
	w := &pb.BulkRequest{
		Sink: b.Sink, Filter: filterToWire(b.Filter), All: b.All, Through: b.Through, DryRun: b.DryRun,
		Concurrency: int64(b.Concurrency), KeepGoing: b.KeepGoing,
	}
	if b.Rate == dlq.Unlimited {
		w.Rate = new(0.0)
	} else if b.Rate != 0 {
		w.Rate = &b.Rate
	}
	return w
}

func bulkFromWire(w *pb.BulkRequest) (dlq.Bulk, error) {
	f, err := filterFromWire(w.Filter)
	b := dlq.Bulk{
		Sink: w.Sink, Filter: f, All: w.All, Through: w.Through, DryRun: w.DryRun,
		Rate: w.GetRate(), Concurrency: int(w.Concurrency), KeepGoing: w.KeepGoing,
	}
	if b.Rate < 0 {
		return b, errcode.InvalidArgument.Errorf("the rate is %v; it must be above zero, or 0 for unlimited", b.Rate)
	}
	if w.Rate != nil && b.Rate == 0 {
		b.Rate = dlq.Unlimited
	}
	return b, err
}
