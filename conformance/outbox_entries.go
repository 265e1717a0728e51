package conformance

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/parsec/parsec/outbox"
)

func outboxEntryCases() []outboxCase {
	return []outboxCase{{
		name: "entries/exact",
		rule: "An entry's name and value are any bytes, and come back as they were written, volatile or not. Sync answers as things stand after its writes.",
		run: func(f *outboxFixture) {
			writes := mapped(awkwardTexts(), func(name string) outbox.Write { return setEntry(name, name, 0) })
			writes = append(writes, setEntry(string(variedBytes(512)), string(variedBytes(1<<20)), 0), setEntry("empty", "", 0))
			for i := range writes {
				writes[i].Volatile = i%3 == 1
			}
			result := f.sync(outbox.SyncRequest{Writes: writes})
			f.require(len(result.Entries) > 0, "Sync did not return the entries that it had just written")
			got := f.second().entries()
			f.require(len(got) == len(writes), "there are %d entries, want %d", len(got), len(writes))
			for i, w := range writes {
				e := got[w.Name]
				f.require(e.Version > 0 && e.Version == result.Written[i] && bytes.Equal(e.Value, w.Value) && e.TTL == 0,
					"the entry %.20q has the value %.20q, the Version %d and the TTL %s; want %.20q, %d and none", w.Name, e.Value, e.Version, e.TTL, w.Value, result.Written[i])
			}
		},
	}, {
		name: "entries/compare-and-set",
		rule: "A write takes effect only if its Version is the entry's, zero for one that does not exist, or AnyVersion. A refusal does not affect the other writes.",
		run: func(f *outboxFixture) {
			for _, volatile := range []bool{false, true} {
				name := fmt.Sprint("volatile ", volatile)
				write := func(value string, version int64) int64 {
					w := setEntry(name, value, version)
					w.Volatile = volatile
					written := f.write(w, setEntry("other", value, outbox.AnyVersion))
					f.require(written[1] > 0, "an unconditional write was refused")
					return written[0]
				}
				f.require(write("refused", 1) == 0, "a write with a Version created an entry")
				first := write("first", 0)
				f.require(first > 0 && write("refused", 0) == 0, "of two writes that create an entry, not just the first succeeded")
				second := write("second", first)
				f.require(second > first, "a write with the current Version %d returned %d", first, second)
				f.require(write("refused", first) == 0 && write("refused", second+1) == 0, "a write with another Version than the entry's succeeded")
				e := f.entries()[name]
				f.require(string(e.Value) == "second" && e.Version == second, "after refused writes, the entry is %q at Version %d", e.Value, e.Version)
				f.require(write("third", outbox.AnyVersion) > second, "an unconditional write did not raise the Version")
			}
		},
	}, {
		name: "entries/since",
		rule: "Sync returns the entries with a higher Version than Since, each once and as it now is, lowest first and MaxBatch at a time.",
		run: func(f *outboxFixture) {
			start := f.sync(outbox.SyncRequest{})
			f.require(len(start.Entries) == 0 && !start.More, "an empty store has entries")
			writes := make([]outbox.Write, outbox.MaxBatch+5)
			for i := range writes {
				writes[i] = setEntry(fmt.Sprint(i), "old", 0)
			}
			f.write(writes[:outbox.MaxBatch]...)
			f.write(writes[outbox.MaxBatch:]...)
			all, version := f.entriesSince(start.Version)
			f.require(len(all) == len(writes), "paging returned %d entries, want %d", len(all), len(writes))
			idle := f.sync(outbox.SyncRequest{Since: version})
			f.require(len(idle.Entries) == 0 && !idle.More && idle.Version >= version, "with nothing changed since %d, Sync returned %d entries, More %t and the Version %d", version, len(idle.Entries), idle.More, idle.Version)
			for _, name := range []string{"7", "3", "7"} {
				f.write(setEntry(name, "new", outbox.AnyVersion))
			}
			changed, _ := f.entriesSince(idle.Version)
			got := mapped(changed, func(e outbox.Entry) string { return e.Name + " " + string(e.Value) })
			f.require(slices.Equal(got, []string{"3 new", "7 new"}), "the changes are %.5q, want those of 3 and then 7", got)
		},
	}, {
		name: "entries/lost",
		rule: "If the storage is at a lower version than Since, so is the result's Version.",
		run: func(f *outboxFixture) {
			since := f.write(setEntry("a", "", 0))[0] + 1<<40
			got := f.sync(outbox.SyncRequest{Since: since}).Version
			f.require(got < since, "with Since %d, far ahead of the storage, Version is %d", since, got)
		},
	}, {
		name: "entries/ttl",
		rule: "An entry whose TTL has run out does not exist. One that lasts is returned with what is left of it. Each write sets the TTL anew.",
		run: func(f *outboxFixture) {
			lasting := func(name string, ttl time.Duration) outbox.Write {
				w := setEntry(name, "value", outbox.AnyVersion)
				w.TTL = ttl
				return w
			}
			before := f.sync(outbox.SyncRequest{}).Now
			f.write(lasting("renewed", 20*brief), lasting("kept", 20*brief), lasting("brief", long))
			f.write(lasting("renewed", long), lasting("kept", 0))
			old := f.write(lasting("brief", 30*brief))[0]
			f.eventually("an entry to run out", func() bool { return f.entries()["brief"].Version == 0 })
			after := f.sync(outbox.SyncRequest{}).Now
			f.require(after.After(before), "the store's clock went from %v to %v while an entry ran out", before, after)
			got := f.entries()
			f.require(got["renewed"].TTL > long-caseLimit && got["renewed"].TTL < long, "an entry that was written for an hour a moment ago has the TTL %s", got["renewed"].TTL)
			f.require(got["kept"].Version > 0 && got["kept"].TTL == 0, "an entry that was written again with no TTL is %+v", got["kept"])
			f.require(f.write(setEntry("brief", "", old))[0] == 0, "a write succeeded with the Version of an entry that had run out")
			f.require(f.write(setEntry("brief", "", 0))[0] > old, "an entry that had run out could not be created again with a higher Version")
		},
	}}
}

func setEntry(name, value string, version int64) outbox.Write {
	return outbox.Write{Entry: outbox.Entry{Name: name, Value: []byte(value), Version: version}}
}

func (f *outboxFixture) write(writes ...outbox.Write) []int64 {
	return f.sync(outbox.SyncRequest{Writes: writes}).Written
}

// entriesSince pages through the entries, and returns what to give as Since next.
func (f *outboxFixture) entriesSince(since int64) (all []outbox.Entry, version int64) {
	for {
		result := f.sync(outbox.SyncRequest{Since: since})
		for _, e := range result.Entries {
			f.require(e.Version > since, "Sync returned the Version %d after %d", e.Version, since)
			since = e.Version
		}
		f.require(result.Version >= since, "Sync's Version is %d, below the %d that had been seen", result.Version, since)
		if all, since = append(all, result.Entries...), result.Version; !result.More {
			return all, since
		}
	}
}

func (f *outboxFixture) entries() map[string]outbox.Entry {
	all, _ := f.entriesSince(0)
	byName := map[string]outbox.Entry{}
	for _, e := range all {
		byName[e.Name] = e
	}
	return byName
}
