package upgrade_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/boltdlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/format1"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// oldStore is a memory store that keeps due times as format 1 did, so that the
// move can be tested in fake time. test/formats tests it on the real stores.
type oldStore struct {
	*memdlq.Store
	beside *oldStore
	// failRemove stands for a death between storing messages and removing them.
	failRemove atomic.Bool
	scanTakes  time.Duration
	calls      atomic.Int64

	mu  sync.Mutex
	due map[dlq.ID]dueAt
}

type dueAt struct {
	leased bool
	at     time.Time
}

func newOldStore(beside *oldStore) *oldStore {
	return &oldStore{Store: must(memdlq.New(memdlq.WithCapacity(5000))), beside: beside, due: map[dlq.ID]dueAt{}}
}

func (s *oldStore) Close() error { return nil }

func (s *oldStore) Format1Outbox(context.Context) (format1.Outbox, error) {
	if s.beside == nil {
		return nil, errcode.NoStore
	}
	return s.beside, nil
}

func (s *oldStore) Format1Due(_ context.Context, _ string, lineages []dlq.ID) (due []format1.Due, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range lineages {
		due = append(due, format1.Due{Leased: s.due[id].leased, In: max(time.Until(s.due[id].at), 0)})
	}
	return due, nil
}

func (s *oldStore) Lease(ctx context.Context, req dlq.LeaseRequest) ([]dlq.Grant, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	grants, err := s.Store.Lease(ctx, req)
	for _, g := range grants {
		if !g.Busy {
			s.due[g.Root()] = dueAt{true, time.Now().Add(req.TTL)}
		}
	}
	return grants, err
}

func (s *oldStore) Remove(ctx context.Context, req dlq.RemoveRequest) error {
	if s.failRemove.Load() {
		return errcode.ConfigInvalid.Errorf("the process died")
	}
	return s.Store.Remove(ctx, req)
}

func (s *oldStore) Scan(ctx context.Context, req dlq.ScanRequest) ([]dlq.Record, bool, error) {
	s.calls.Add(1)
	defer time.Sleep(s.scanTakes)
	return s.Store.Scan(ctx, req)
}

func (s *oldStore) Stat(ctx context.Context, sink string) (dlq.Stats, error) {
	s.calls.Add(1)
	return s.Store.Stat(ctx, sink)
}

func (s *oldStore) add(r dlq.Record) dlq.ID {
	r.At = time.Now().UTC()
	return must(s.Add(context.Background(), dlq.AddRequest{Sink: "hooks", Key: dlq.Key{Seq: 1}, Records: []dlq.Record{r}}))[0]
}

func encoded(id string) []byte { return (&record.Content{Message: sink.Message{ID: id}}).Encode("") }

func (s *oldStore) enqueue(messageID string) dlq.ID {
	return s.add(dlq.Record{Data: encoded(messageID)})
}

func (s *oldStore) hold(id dlq.ID, ttl time.Duration) {
	must(s.Lease(context.Background(), dlq.LeaseRequest{Sink: "hooks", Holder: "old", TTL: ttl, IDs: []dlq.ID{id}}))
}

// putOff leaves a message as a format 1 worker did after an attempt.
func (s *oldStore) putOff(id dlq.ID, wait time.Duration, deaths, attempts int, reason retrier.Reason) {
	note := record.AppendNumber(record.AppendNumber([]byte{1, 0, 0}, deaths), attempts)
	note = record.AppendString(record.AppendString(note, reason), "503")
	note = append(record.AppendTime(append(note, 1), time.Now()), 0)
	s.hold(id, time.Hour)
	must(s.Settle(context.Background(), dlq.SettleRequest{Sink: "hooks", Holder: "old", Changes: []dlq.Change{{Lineage: id, Release: true, Note: record.Seal(note)}}}))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.due[id] = dueAt{at: time.Now().Add(wait)}
}

func (s *oldStore) count() int64 {
	return must(s.Store.Stat(context.Background(), "hooks")).Sinks[0].Count
}

func (s *oldStore) rows() []outbox.Row {
	rows, _, _ := must(s.Outbox(context.Background())).Scan(context.Background(), outbox.ScanRequest{Sink: "hooks", Limit: outbox.MaxBatch, MaxBytes: 1 << 20})
	return rows
}

// receiver records when each message came.
type receiver struct {
	mu  sync.Mutex
	got map[string][]time.Duration
}

func newReceiver() (*receiver, []sink.Sink) {
	r, began := &receiver{got: map[string][]time.Duration{}}, time.Now()
	return r, []sink.Sink{sink.Func("hooks", func(_ context.Context, m sink.Message) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.got[m.ID] = append(r.got[m.ID], time.Since(began).Truncate(time.Minute))
		return nil
	})}
}

func (r *receiver) want(t *testing.T, want string) {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := fmt.Sprint(r.got); got != want {
		t.Errorf("the receiver got %s, want %s", got, want)
	}
}

func start(t *testing.T, opts parsec.Options) *parsec.Parsec {
	opts.Logger = slog.New(slog.DiscardHandler)
	p := must(parsec.New(t.Context(), opts))
	t.Cleanup(func() { _ = p.Close() })
	return p
}

func warnings(p *parsec.Parsec) string {
	return strings.Join(must(p.Status(context.Background())).Warnings, "\n")
}

func TestMessagesKeepTheirProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old := newOldStore(nil)
		store, accepted := newOldStore(old), outbox.TimeOf(time.Now())
		old.add(dlq.Record{Data: (&record.Content{Message: sink.Message{ID: "new", Recipient: map[string]string{"url": "https://Shop.example/a"}}}).Encode("")})
		old.putOff(old.enqueue("later"), 5*time.Minute, 0, 3, "")
		old.putOff(old.enqueue("suspect"), 0, 2, 1, "")
		old.putOff(old.enqueue("spent"), 0, 0, 5, retrier.Exhausted)
		old.putOff(old.enqueue("fatal"), 0, 3, 0, "")
		old.add(dlq.Record{Data: []byte("junk")})
		history := []retrier.Attempt{{At: time.Now().UTC(), Error: "500"}}
		imported := old.add(dlq.Record{Attempts: 2, Error: "500", Data: (&record.Content{Message: sink.Message{ID: "imported"}, History: history}).Encode("500")})
		old.add(dlq.Record{Lineage: imported, Reason: retrier.Exhausted, Data: encoded("imported")})

		_ = start(t, parsec.Options{DLQ: store, NoWorkers: true}).Close()
		var got []string
		for _, row := range store.rows() {
			p := delivery.ProgressOf(&row)
			if row.Accepted != accepted || p.Since != accepted || len(p.History) > 0 && p.History[0].Error != p.LastError {
				t.Errorf("the row %+v has the progress %+v", row, p)
			}
			got = append(got, fmt.Sprintf("%s,%s,%d,%d,%s,%s", row.Tenant, max(row.Due.Sub(accepted), 0), p.Attempts, p.Deaths, p.Reason, p.LastError))
		}
		want := []string{"shop.example,0s,0,0,,", ",5m0s,3,0,,503", ",0s,1,3,,503", ",0s,5,0,exhausted,503", ",0s,0,4,,", ",0s,0,0,,", ",0s,2,0,,500"}
		if !slices.Equal(got, want) || old.count() != 0 {
			t.Errorf("%d are left, and the rows are\n%q, want\n%q", old.count(), got, want)
		}

		r, sinks := newReceiver()
		p := start(t, parsec.Options{DLQ: store, Sinks: sinks})
		time.Sleep(6 * time.Minute)
		r.want(t, "map[imported:[0s] later:[5m0s] new:[0s] suspect:[0s]]")
		var parked []string
		for _, item := range must(p.DLQ().List(t.Context(), "hooks", dlq.ListOptions{})).Items {
			parked = append(parked, item.Message.ID+" "+string(item.Reason))
		}
		if slices.Sort(parked); fmt.Sprint(parked) != "[ terminal fatal crashed spent exhausted]" {
			t.Errorf("parked %q", parked)
		}
		var exported strings.Builder
		if must(p.DLQ().Export(t.Context(), &exported, "hooks", dlq.Filter{})); !strings.Contains(exported.String(), `"raw_base64":"anVuaw=="`) {
			t.Errorf("the damaged message lost its bytes: %s", &exported)
		}
	})
}

func TestADeathMidwayDoublesNothing(t *testing.T) {
	for _, down := range []time.Duration{0, 48 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			old := newOldStore(nil)
			store := newOldStore(old)
			old.enqueue("now")
			old.putOff(old.enqueue("later"), down+3*time.Minute, 0, 1, "")
			old.enqueue("twice")
			old.enqueue("twice")
			r, sinks := newReceiver()

			// Without a wait, the copies are sent before their leases run out.
			old.failRemove.Store(true)
			dying := start(t, parsec.Options{DLQ: store, Sinks: sinks, NoWorkers: down > 0})
			if got := warnings(dying); !strings.Contains(got, "4 messages have yet to move") || !strings.Contains(got, "the process died") {
				t.Errorf("the warnings are %q", got)
			}
			_ = dying.Close()
			old.failRemove.Store(false)
			time.Sleep(down)
			_ = start(t, parsec.Options{DLQ: store, NoWorkers: true}).Close()

			start(t, parsec.Options{DLQ: store, Sinks: sinks})
			time.Sleep(4 * time.Minute)
			r.want(t, fmt.Sprintf("map[later:[%s] now:[%s] twice:[%[2]s %[2]s]]", down+3*time.Minute, down))
			if n := old.count(); n != 0 {
				t.Errorf("%d messages are left", n)
			}
		})
	}
}

func TestManyProcessesMoveEachMessageOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old := newOldStore(nil)
		old.scanTakes = time.Millisecond
		store := newOldStore(old)
		for i := range 2500 {
			if id := old.enqueue(fmt.Sprint(i)); i%3 == 0 {
				old.putOff(id, time.Hour, 0, 1, "")
			}
		}
		var starting sync.WaitGroup
		for range 4 {
			starting.Go(func() { start(t, parsec.Options{DLQ: store, NoWorkers: true}) })
		}
		starting.Wait()
		if moved := must(must(store.Outbox(t.Context())).Stat(t.Context())).Sinks[0].Count; moved != 2500 || old.count() != 0 {
			t.Errorf("%d moved and %d are left, of 2500", moved, old.count())
		}
	})
}

func TestABacklogDoesNotHoldUpTheStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old := newOldStore(nil)
		old.scanTakes = 2 * time.Second
		for i := range 2500 {
			old.enqueue(fmt.Sprint(i))
		}
		began := time.Now()
		p := start(t, parsec.Options{DLQ: newOldStore(old), NoWorkers: true})
		if got := warnings(p); time.Since(began) != 3*time.Second || !strings.Contains(got, "1500 messages have yet to move") {
			t.Errorf("New took %s, and warns %q", time.Since(began), got)
		}
		_, _ = start(t, parsec.Options{DLQURL: "memory:", NoWorkers: true}).MigrateFrom(t.Context(), p, dlq.CopyOptions{})
		if got := warnings(p); old.count() != 0 || strings.Contains(got, "format 1") {
			t.Errorf("a migration left %d behind, with the warnings %q", old.count(), got)
		}
	})
}

func TestAnEarlierProcessIsLeftItsWorkAndFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old := newOldStore(nil)
		sent, dropped := old.enqueue("sent"), old.enqueue("dropped")
		old.hold(sent, time.Hour)
		old.hold(dropped, 2*time.Minute)
		r, sinks := newReceiver()
		p := start(t, parsec.Options{DLQ: newOldStore(old), Sinks: sinks})
		if _, err := start(t, parsec.Options{DLQURL: "memory:"}).MigrateFrom(t.Context(), p, dlq.CopyOptions{}); !errors.Is(err, dlq.ErrBusy) {
			t.Errorf("a migration that would miss two messages gave %v", err)
		}
		must(0, old.Remove(t.Context(), dlq.RemoveRequest{Sink: "hooks", IDs: []dlq.ID{sent}}))
		time.Sleep(29*time.Minute + 20*time.Second)
		before := old.calls.Load()
		time.Sleep(5 * time.Minute)
		if n := old.calls.Load() - before; n > 21 {
			t.Errorf("five idle minutes took %d calls of the store", n)
		}
		old.enqueue("late")
		time.Sleep(16 * time.Second)
		r.want(t, "map[dropped:[2m0s] late:[35m0s]]")
	})
}

func TestAStoresOwnLogMovesOnlyIfItWasTheOutbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newOldStore(nil)
		store.add(dlq.Record{Reason: retrier.Terminal, Data: encoded("dead letter")})
		store.enqueue("enqueued")
		for _, opts := range []parsec.Options{{DLQ: store}, {DLQ: store, Outbox: store}} {
			if _ = start(t, opts).Close(); store.count() != 2 {
				t.Fatalf("the DLQ has %d records, want 2", store.count())
			}
		}
		r, sinks := newReceiver()
		p := start(t, parsec.Options{DLQURL: "memory:", Outbox: store, Sinks: sinks})
		time.Sleep(5 * time.Second)
		if r.want(t, "map[enqueued:[0s]]"); store.count() != 1 || warnings(p) != "" {
			t.Errorf("%d records are left, with the warnings %q", store.count(), warnings(p))
		}
	})
}

func TestAMessageIsNotTakenForAnEqualOneOnAnEarlierPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old := newOldStore(nil)
		const equals = dlq.MaxBatch + 2
		for range equals {
			old.putOff(old.enqueue("event"), 3*time.Minute, 0, 1, "")
		}
		r, sinks := newReceiver()
		start(t, parsec.Options{DLQ: newOldStore(old), Sinks: sinks})
		time.Sleep(4 * time.Minute)
		r.mu.Lock()
		defer r.mu.Unlock()
		if got := len(r.got["event"]); got != equals {
			t.Errorf("%d were sent, want %d", got, equals)
		}
	})
}

// diesBeforeRemoving is a bolt file whose process dies between storing messages and removing them.
type diesBeforeRemoving struct{ *boltdlq.Store }

func (diesBeforeRemoving) Remove(context.Context, dlq.RemoveRequest) error {
	return errcode.ConfigInvalid.Errorf("the process died")
}

func TestADeathMidwayDoublesNothingInAFileThatIsThenRenamed(t *testing.T) {
	before, after := filepath.Join(t.TempDir(), "before.db"), filepath.Join(t.TempDir(), "after.db")
	synctest.Test(t, func(t *testing.T) {
		file := must(boltdlq.OpenURL(t.Context(), "bolt:"+before))
		must(file.Add(t.Context(), dlq.AddRequest{Sink: "hooks", Key: dlq.Key{Seq: 1}, Records: []dlq.Record{{At: time.Now().UTC(), Data: encoded("m")}}}))
		_ = start(t, parsec.Options{DLQURL: "memory:", Outbox: diesBeforeRemoving{file}, NoWorkers: true}).Close()
		_ = file.Close()
		must(0, os.Rename(before, after))

		file = must(boltdlq.OpenURL(t.Context(), "bolt:"+after))
		t.Cleanup(func() { _ = file.Close() })
		p := start(t, parsec.Options{DLQURL: "memory:", Outbox: file, NoWorkers: true})
		time.Sleep(2 * time.Minute)
		if n := must(p.Outbox().Count(t.Context(), "hooks", dlq.Filter{})); n != 1 {
			t.Errorf("%d messages wait, want 1", n)
		}
	})
}
