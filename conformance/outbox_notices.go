package conformance

import (
	"fmt"

	"github.com/parsec/parsec/outbox"
)

func outboxNoticeCases() []outboxCase {
	return []outboxCase{{
		name: "notices/lanes",
		rule: "Notices has each lane to which a message was put since Cursor, by any process, even one that is behind. Timed is set if any had a Due.",
		run: func(f *outboxFixture) {
			cursor, other := f.cursor(), f.second()
			for range 2 {
				rows := other.put(f.row(), f.row(inLane("a\x00\xff", 3), withKey("k")), f.on("mail").row(dueAt(lastTime)), f.row(inLane("", 1), dueAt(1)), f.row(inLane("", 1)))
				rows = append(rows, other.putOne(inLane("", 1)))
				f.wantNoticed(cursor, rows)
				cursor = f.wantNoticed(cursor, rows)
			}
		},
	}, {
		name: "notices/own",
		rule: "Only what the request's Writer has put may be left out of Notices, whichever writer came first or last.",
		run: func(f *outboxFixture) {
			own := f.request().Key
			putOwn := func() {
				req := f.request(f.row(ofTenant("both")))
				own.N++
				req.Key = own
				f.submit(req)
			}
			for _, order := range []string{"oT", "To", "oTo", "ooToo"} {
				cursor := f.cursor()
				var theirs []outbox.Row
				for _, whose := range order {
					if whose == 'o' {
						putOwn()
					} else {
						theirs = f.put(f.row(ofTenant("both")), f.row(ofTenant(order)))
					}
				}
				lanes, _, missed := f.noticesFor(own.Writer, cursor)
				f.require(!missed, "Missed is set after a few rows were put")
				f.wantLanesIn(lanes, theirs)
			}
		},
	}, {
		name: "notices/idle",
		rule: "An empty Cursor starts from now. A watcher that has caught up is told of nothing, and has missed nothing.",
		run: func(f *outboxFixture) {
			cursor := f.cursor()
			f.putOne()
			_, cursor, _ = f.notices(cursor)
			for _, cursor := range []string{cursor, f.cursor()} {
				f.eventually("notices to stop", func() bool {
					lanes, next, missed := f.notices(cursor)
					cursor = next
					return len(lanes) == 0 && !missed
				})
			}
		},
	}, {
		name: "notices/many",
		rule: "However many lanes got messages, paging with More notices them all, or else Missed is set.",
		run: func(f *outboxFixture) {
			cursor := f.cursor()
			var all []outbox.Row
			for round := range 2 {
				rows := f.rows(outbox.MaxBatch)
				for i := range rows {
					rows[i].Tenant = fmt.Sprint(round, "-", i)
				}
				all = append(all, f.put(rows...)...)
			}
			lanes, cursor, missed := f.notices(cursor)
			if !missed {
				f.wantLanesIn(lanes, all)
			}
			f.wantNoticed(cursor, f.put(f.row()))
		},
	}}
}

func (f *outboxFixture) cursor() string {
	cursor := f.sync(outbox.SyncRequest{Watch: true}).Cursor
	f.require(cursor != "", "Sync with Watch returned no Cursor")
	return cursor
}

// notices pages through the notices, and returns each lane with its Timed.
func (f *outboxFixture) notices(cursor string) (lanes map[outbox.Lane]bool, next string, missed bool) {
	return f.noticesFor("", cursor)
}

func (f *outboxFixture) noticesFor(writer, cursor string) (lanes map[outbox.Lane]bool, next string, missed bool) {
	lanes = map[outbox.Lane]bool{}
	for since := int64(0); ; {
		result := f.sync(outbox.SyncRequest{Since: since, Watch: true, Cursor: cursor, Writer: writer})
		for _, n := range result.Notices {
			lanes[n.Lane] = lanes[n.Lane] || n.Timed
		}
		if since, cursor, missed = result.Version, result.Cursor, missed || result.Missed; !result.More {
			return lanes, cursor, missed
		}
	}
}

// wantNoticed is for a few rows, which no store has reason to miss. It returns the next cursor.
func (f *outboxFixture) wantNoticed(cursor string, rows []outbox.Row) string {
	lanes, next, missed := f.notices(cursor)
	f.require(!missed, "Missed is set after %d rows were put", len(rows))
	f.wantLanesIn(lanes, rows)
	return next
}

func (f *outboxFixture) wantLanesIn(lanes map[outbox.Lane]bool, rows []outbox.Row) {
	for _, r := range rows {
		timed, noticed := lanes[r.Lane]
		f.require(noticed, "there was no notice for the lane %+v", r.Lane)
		f.require(timed || r.Due == 0, "the notice for the lane %+v is not Timed", r.Lane)
	}
}
