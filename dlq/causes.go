package dlq

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/parsec/parsec/internal/record"
)

// Cause is one fault: the items whose last errors are alike once ids, ports,
// addresses and times are taken out.
type Cause struct {
	// Key selects these items, as Filter.Cause.
	Key   string `json:"key"`
	Count int64  `json:"count"`
	// Example is the last error of the item ExampleID.
	Example   string    `json:"example"`
	ExampleID string    `json:"example_id"`
	FirstAt   time.Time `json:"first_at"`
	LastAt    time.Time `json:"last_at"`
	// Sinks is where the items are.
	Sinks []string `json:"sinks"`
}

// Causes is the result of Queue.Causes.
type Causes struct {
	// Causes has the 1,000 most frequent, most frequent first.
	Causes []Cause `json:"causes"`
	// Other counts the items that belong to none of those.
	Other int64 `json:"other"`
}

const (
	maxCausesShown   = 1000
	maxCausesTracked = 20_000
	causeKeyBytes    = 6
	damagedCause     = "damaged"
)

// Causes groups the matching items of one sink, or of all if the name is empty.
func (q *Queue) Causes(ctx context.Context, sinkName string, f Filter) (Causes, error) {
	return q.ownView().Causes(ctx, sinkName, f)
}

// Causes is as Queue.Causes.
func (v *View) Causes(ctx context.Context, sinkName string, f Filter) (Causes, error) {
	selected, err := v.selection(f)
	if err != nil {
		return Causes{}, err
	}
	names, err := v.source.Sinks(ctx, sinkName)
	if err != nil {
		return Causes{}, err
	}
	t := causeTally{byKey: map[string]*Cause{}}
	if err := t.addAll(ctx, names, selected); err != nil {
		return Causes{}, err
	}
	if t.thinned {
		// The frequent causes survived, but with counts that may be short.
		t.restart()
		if err := t.addAll(ctx, names, selected); err != nil {
			return Causes{}, err
		}
	}
	return t.result(), nil
}

func (t *causeTally) addAll(ctx context.Context, names []string, selected *selection) error {
	for _, name := range names {
		for r, err := range selected.scan(ctx, ScanRequest{Sink: name}) {
			if err != nil {
				return err
			}
			t.add(selected.matcher.causes.name(r.Record), r.Record)
		}
	}
	return nil
}

// causeTally counts causes in bounded memory. When there are too many it thins
// them as Misra and Gries do, which keeps every frequent one.
type causeTally struct {
	byKey   map[string]*Cause
	total   int64
	thinned bool
	closed  bool // to new causes
}

func (t *causeTally) add(key string, r *Record) {
	t.total++
	c := t.byKey[key]
	switch {
	case c != nil:
	case t.closed:
		return
	case len(t.byKey) >= maxCausesTracked:
		t.thinned = true
		for key, c := range t.byKey {
			if c.Count--; c.Count == 0 {
				delete(t.byKey, key)
			}
		}
		return
	default:
		c = &Cause{Key: key}
		t.byKey[key] = c
	}
	if c.Count++; c.ExampleID == "" {
		c.Example, c.ExampleID, c.FirstAt, c.LastAt = strings.Clone(r.Error), r.ID.String(), r.At, r.At
		if key == damagedCause {
			c.Example = "the entry is damaged and cannot be decoded"
		}
	}
	if r.At.Before(c.FirstAt) {
		c.FirstAt = r.At
	} else if r.At.After(c.LastAt) {
		c.LastAt = r.At
	}
	if n := len(c.Sinks); n == 0 || c.Sinks[n-1] != r.Sink {
		c.Sinks = append(c.Sinks, r.Sink)
	}
}

// restart forgets the counts, and keeps only the causes that it has.
func (t *causeTally) restart() {
	t.total, t.closed = 0, true
	for key, c := range t.byKey {
		*c = Cause{Key: key}
	}
}

func (t *causeTally) result() Causes {
	out := Causes{Causes: []Cause{}, Other: t.total}
	for _, c := range t.byKey {
		if c.Count > 0 {
			out.Causes = append(out.Causes, *c)
		}
	}
	slices.SortFunc(out.Causes, func(a, b Cause) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Key, b.Key)) })
	out.Causes = out.Causes[:min(len(out.Causes), maxCausesShown)]
	for _, c := range out.Causes {
		out.Other -= c.Count
	}
	return out
}

// causeNamer gives a record the key of its cause. It remembers recent texts and
// patterns, since a queue holds few faults many times over.
type causeNamer struct {
	recent    [4]struct{ text, key string }
	next      int
	pattern   []byte
	byPattern map[string]string
}

func (n *causeNamer) name(r *Record) string {
	if !record.Sound(r.Data) {
		return damagedCause
	}
	for _, seen := range n.recent {
		if seen.text == r.Error && seen.key != "" {
			return seen.key
		}
	}
	n.pattern = appendPattern(n.pattern[:0], r.Error)
	key, ok := n.byPattern[string(n.pattern)]
	if !ok {
		sum := sha256.Sum256(n.pattern)
		key = hex.EncodeToString(sum[:causeKeyBytes])
		if n.byPattern == nil || len(n.byPattern) >= maxCausesShown {
			n.byPattern = map[string]string{}
		}
		n.byPattern[string(n.pattern)] = key
	}
	n.recent[n.next].text, n.recent[n.next].key = r.Error, key
	n.next = (n.next + 1) % len(n.recent)
	return key
}

func isCauseKey(text string) bool {
	key, err := hex.DecodeString(text)
	return text == damagedCause || err == nil && len(key) == causeKeyBytes
}
