package outboxtest

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/parsec/parsec/outbox"
)

// call is a request and, once it has run, the store's answer.
type call interface {
	run(context.Context, outbox.Store) error
	// apply changes the model as the call must, and fails if the contract does not allow the answer.
	apply(*model) error
}

// differ compares two values by how they print, so that nil and empty are the same.
func differ[T any](what string, got, want T) error {
	if g, w := fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want); g != w {
		return fmt.Errorf("%s:\n got %s\nwant %s", what, g, w)
	}
	return nil
}

// differentRows leaves out the Due of a hold, which means nothing.
func differentRows(got, want []outbox.Row) error {
	got, want = slices.Clone(got), slices.Clone(want)
	for _, rows := range [][]outbox.Row{got, want} {
		for i := range rows {
			if !isMessage(rows[i]) {
				rows[i].Due = 0
			}
		}
	}
	return differ("rows", got, want)
}

type putCall struct {
	outbox.PutRequest
	results []outbox.PutResult
	// repeats is the earlier call with the same key, or nil.
	repeats *putCall
}

func (c *putCall) run(ctx context.Context, s outbox.Store) (err error) {
	c.results, err = s.Put(ctx, c.PutRequest)
	return err
}

func (c *putCall) apply(m *model) error {
	if c.repeats != nil {
		return differ("results of a repeat", c.results, c.repeats.results)
	}
	if err := differ("number of results", len(c.results), len(c.Rows)); err != nil {
		return err
	}
	for i, row := range c.Rows {
		result := c.results[i]
		if err := differ(fmt.Sprint("outcome ", i), result.Outcome, m.outcome(row, c.Room, c.Now)); err != nil {
			return err
		}
		if result.Outcome != outbox.Stored {
			continue
		}
		if result.Seq <= m.lastSeq {
			return fmt.Errorf("seq %d follows %d", result.Seq, m.lastSeq)
		}
		row.Seq, m.lastSeq = result.Seq, result.Seq
		m.rows = append(m.rows, row.Row)
		if result.First && (row.OrderKey == "" || m.behind(row.Row)) {
			return fmt.Errorf("row %d is said to be the first of its key", i)
		}
		if row.UniqueUntil != 0 {
			m.uniques[row.Unique] = row.UniqueUntil
		}
	}
	return nil
}

type settleCall struct {
	outbox.SettleRequest
	results []outbox.ChangeResult
}

func (c *settleCall) run(ctx context.Context, s outbox.Store) (err error) {
	c.results, err = s.Settle(ctx, c.SettleRequest)
	return err
}

func (c *settleCall) apply(m *model) error {
	if err := differ("number of results", len(c.results), len(c.Changes)); err != nil {
		return err
	}
	wereBehind := m.where(m.behind)
	var removes, removed bool
	var advanced []outbox.Row
	for i, change := range c.Changes {
		found, late := m.change(change)
		if err := differ(fmt.Sprint("found ", i), c.results[i].Found, found); err != nil {
			return err
		}
		if err := differ(fmt.Sprint("late ", i), c.results[i].Late, late); err != nil {
			return err
		}
		if change.Action == outbox.Remove {
			removes, removed = true, removed || found
			if c.results[i].Advanced {
				advanced = append(advanced, change.Row)
			}
		}
	}
	for i, row := range m.rows {
		if !isMessage(row) || m.behind(row) || !slices.ContainsFunc(wereBehind, func(r outbox.Row) bool { return r.Seq == row.Seq }) {
			continue
		}
		m.rows[i].Due = max(row.Due, c.Now)
		if !slices.ContainsFunc(advanced, func(r outbox.Row) bool { return sameKey(r, row) }) {
			return fmt.Errorf("row %d came to the front of its key, and no change says so", row.Seq)
		}
	}
	if c.Receipts != nil && (removed || !removes) {
		m.receipts = append(m.receipts, string(c.Receipts.Data))
		slices.Sort(m.receipts)
	}
	return nil
}

type readCall struct {
	outbox.ReadRequest
	results []outbox.RangeResult
}

func (c *readCall) run(ctx context.Context, s outbox.Store) (err error) {
	c.results, err = s.Read(ctx, c.ReadRequest)
	return err
}

func (c *readCall) apply(m *model) error {
	var want []outbox.RangeResult
	for _, q := range c.Ranges {
		var result outbox.RangeResult
		for _, row := range m.queue(q) {
			if len(result.Rows) == q.Limit || row.Due > c.Now {
				result.More, result.NextDue = true, row.Due
				break
			}
			result.Rows = append(result.Rows, row)
		}
		want = append(want, result)
	}
	return differ("ranges", c.results, want)
}

type scanCall struct {
	outbox.ScanRequest
	rows []outbox.Row
	more bool
}

func (c *scanCall) run(ctx context.Context, s outbox.Store) (err error) {
	c.rows, c.more, err = s.Scan(ctx, c.ScanRequest)
	return err
}

func (c *scanCall) apply(m *model) error {
	want := m.scan(c.ScanRequest)
	if c.more {
		want = want[:min(len(want), max(len(c.rows), 1), c.Limit)]
	}
	if len(c.rows) > c.Limit {
		return fmt.Errorf("%d rows are over the limit", len(c.rows))
	}
	return differentRows(c.rows, want)
}

// countCall is Lanes and then Stat.
type countCall struct {
	sink  string
	lanes []outbox.LaneStats
	stats outbox.SinkStats
}

func (c *countCall) run(ctx context.Context, s outbox.Store) (err error) {
	if c.lanes, _, err = s.Lanes(ctx, outbox.LanesRequest{Sink: c.sink, Limit: outbox.MaxBatch}); err != nil {
		return err
	}
	stats, err := s.Stat(ctx)
	if i := slices.IndexFunc(stats.Sinks, func(s outbox.SinkStats) bool { return s.Name == c.sink }); i >= 0 {
		c.stats = stats.Sinks[i]
	}
	return err
}

func (c *countCall) apply(m *model) error {
	var want outbox.SinkStats
	messages := m.messages()
	if len(m.rows) > 0 {
		want = outbox.SinkStats{Name: c.sink, Count: int64(len(messages)), Holds: int64(len(m.rows) - len(messages))}
	}
	if len(messages) > 0 {
		want.Oldest = messages[0].Accepted
	}
	if err := differ("stats", c.stats, want); err != nil {
		return err
	}
	return differ("lanes", c.lanes, m.lanes())
}

// writeCall is the writes of a Sync.
type writeCall struct {
	writes  []outbox.Write
	written []int64
}

func (c *writeCall) run(ctx context.Context, s outbox.Store) error {
	result, err := s.Sync(ctx, outbox.SyncRequest{Writes: c.writes})
	c.written = result.Written
	return err
}

func (c *writeCall) apply(m *model) error {
	if err := differ("number of versions", len(c.written), len(c.writes)); err != nil {
		return err
	}
	var latest int64
	for _, entry := range m.entries {
		latest = max(latest, entry.Version)
	}
	for i, w := range c.writes {
		taken := w.Version == outbox.AnyVersion || w.Version == m.entries[w.Name].Version
		if got := c.written[i]; taken && got <= latest || !taken && got != 0 {
			return fmt.Errorf("write %d got version %d; its entry was at %d, and the store at %d", i, got, m.entries[w.Name].Version, latest)
		} else if taken {
			m.entries[w.Name] = outbox.Entry{Name: w.Name, Value: w.Value, Version: got}
		}
	}
	return nil
}

// newsCall is a Sync that asks for all that has happened since start.
type newsCall struct {
	start, result outbox.SyncResult
}

func (c *newsCall) run(ctx context.Context, s outbox.Store) (err error) {
	c.result, err = s.Sync(ctx, outbox.SyncRequest{Since: c.start.Version, Watch: true, Cursor: c.start.Cursor})
	return err
}

func (c *newsCall) apply(m *model) error {
	for _, lane := range m.lanes() {
		if !c.result.Missed && !slices.ContainsFunc(c.result.Notices, func(n outbox.Notice) bool { return n.Lane == lane.Lane }) {
			return fmt.Errorf("no notice of lane %+v", lane.Lane)
		}
	}
	entries := map[string]outbox.Entry{}
	for _, entry := range c.result.Entries {
		entries[entry.Name] = entry
	}
	return differ("entries", entries, m.entries)
}

type historyCall struct {
	sink     string
	receipts []string
}

func (c *historyCall) run(ctx context.Context, s outbox.Store) error {
	for req := (outbox.HistoryRequest{Sink: c.sink, Limit: outbox.MaxBatch}); ; {
		batches, more, err := s.History(ctx, req)
		for _, batch := range batches {
			c.receipts, req.Before = append(c.receipts, string(batch.Data)), batch.ID
		}
		if !more || len(batches) == 0 {
			return err
		}
	}
}

func (c *historyCall) apply(m *model) error {
	return differ("receipts", slices.Sorted(slices.Values(c.receipts)), m.receipts)
}

func describe(c call) string {
	return strings.TrimPrefix(fmt.Sprintf("%T %+v", c, c), "*outboxtest.")
}
