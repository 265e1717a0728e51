package conformance

import (
	"slices"
	"strings"

	"github.com/parsec/parsec/dlq"
)

func keyCases() []testCase {
	return []testCase{{
		name: "key/repeat",
		rule: "An Add that repeats a writer's last Seq writes nothing and returns the same ids, through any handle, even if the records are gone.",
		run: func(f *fixture) {
			req := f.request(records(3))
			req.Key.Writer = strings.Repeat("Ab3z", 16)
			ids := f.submit(req)
			between := f.addOne()
			f.wantIDs("the repeat", f.submit(req), ids...)
			f.wantIDs("the repeat through a second handle", f.second().submit(req), ids...)
			f.wantLog("after repeats", append(slices.Clone(ids), between)...)
			f.remove(append(slices.Clone(ids), between)...)
			f.wantIDs("the repeat after Remove", f.submit(req), ids...)
			f.wantLog("after Remove and a repeat")
		},
	}, {
		name: "key/straggler",
		rule: "A higher Seq is a new Add, even after a gap. A lower one writes nothing and fails.",
		run: func(f *fixture) {
			req := f.request(records(1))
			var ids []dlq.ID
			for _, seq := range []int64{1, 2, 9, 10, 1 << 40} {
				req.Key.Seq = seq
				ids = append(ids, f.submit(req)...)
			}
			for _, seq := range []int64{1, 5, 10, 1<<40 - 1} {
				late := req
				late.Key.Seq = seq
				_, err := f.store.Add(f.ctx, late)
				f.require(err != nil, "Add with Seq %d succeeded after Seq %d", seq, req.Key.Seq)
			}
			f.wantIDs("a repeat after stragglers", f.submit(req), ids[len(ids)-1])
			f.wantLog("after stragglers", ids...)
		},
	}, {
		name: "key/scope",
		rule: "The last Seq is kept for each writer on each sink.",
		run: func(f *fixture) {
			req := f.request(records(1))
			req.Key = dlq.Key{Writer: "ada", Seq: 7}
			otherWriter, otherSink := req, req
			otherWriter.Key.Writer = "Ada"
			otherSink.Sink = "other"
			first, second, third := f.submit(req), f.submit(otherWriter), f.submit(otherSink)
			f.wantLog("after two writers used one Seq", first[0], second[0])
			f.on("other").wantLog("of a second sink given the same Key", third...)
			f.wantIDs("a repeat on the first sink", f.submit(req), first...)
		},
	}, {
		name:      "key/repeat-at-capacity",
		rule:      "The repeat of an Add that was cut short returns the same ids and Retention.Full, even if there is room now.",
		retention: dlq.Retention{Capacity: 3},
		run: func(f *fixture) {
			whole := f.request(records(1))
			first := f.submit(whole)
			cut := f.request(records(4))
			ids := f.overflow(cut, 2)
			f.wantIDs("the repeat of a whole Add on a full store", f.submit(whole), first...)
			f.remove(first...)
			f.wantIDs("the repeat", f.overflow(cut, 2), ids...)
			f.wantLog("after the repeat", ids...)
		},
	}, {
		name: "key/repeat-of-replay",
		rule: "The repeat of an Add with Holder returns the same ids, zero ones too, even if the leases have changed.",
		run: func(f *fixture) {
			roots := f.add(records(3))
			f.lease("ada", long, roots[0], roots[2])
			req := f.request(members(roots...))
			req.Holder = "ada"
			ids := f.submit(req)
			f.change("ada", dlq.Change{Lineage: roots[0], Release: true})
			f.hold("ada", long, roots[1])
			f.wantIDs("the repeat", f.submit(req), ids[0], dlq.ID{}, ids[2])
			f.wantLog("after the repeat", append(roots, ids[0], ids[2])...)
		},
	}}
}
