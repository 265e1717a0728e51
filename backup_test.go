package parsec_test

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/sink"
)

func restore(t *testing.T, p *parsec.Parsec, backup string) (parsec.BackupContents, error) {
	t.Helper()
	return p.Restore(t.Context(), strings.NewReader(backup), parsec.BackupOptions{})
}

func TestABackupThatIsNotWholeIsRefusedAndChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backup := backupOf(t, sourceOfEveryKind(t))
		lines := strings.SplitAfter(backup, "\n")
		cases := map[string]string{
			backup + backup: "follows the end",
			strings.Join(slices.Delete(slices.Clone(lines), 2, 3), ""): "do not match",
			strings.Replace(backup, "held-2", "held-9", 1):             "do not match",
			strings.Replace(backup, `"format":1`, `"format":2`, 1):     "newer",
			strings.Replace(backup, `"attempts"`, `"attempt"`, 1):      "line 2: ",
			strings.Join(lines[1:], ""):                                "not a backup",
		}
		for size := len(backup) - 2; size >= len(lines[0]); size -= 37 {
			cases[backup[:size]] = "cut short"
		}
		for n := range len(lines) - 1 {
			cases[strings.Join(lines[:n], "")] = "cut short"
		}
		to := open(t, parsec.Options{})
		for text, mention := range cases {
			_, err := restore(t, to, text)
			refused(t, err, parsec.ErrInvalidArgument, mention)
			equal(t, "after a refusal", withoutIDs(t, to), "")
		}
		_, err := to.DLQ().Import(t.Context(), strings.NewReader(backup), dlq.CopyOptions{})
		refused(t, err, parsec.ErrInvalidArgument, "parsec restore")
		equal(t, "saved on Windows", must(restore(t, to, "\ufeff"+strings.ReplaceAll(backup, "\n", "\r\n\r\n"))), everyKind)
	})
}

func TestAnUnfinishedRestoreTakesNoOtherBackup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var audited []string
		from := sourceOfEveryKind(t)
		to := open(t, parsec.Options{Audit: func(e dlq.AuditEvent) { audited = append(audited, e.Action+" "+e.Outcome) }})
		backup, other := backupOf(t, from), backupOf(t, from)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		_, err := to.Restore(ctx, strings.NewReader(backup), parsec.BackupOptions{Progress: func(_, _ int64) {
			_, err := restore(t, to, backup)
			refused(t, err, parsec.ErrDLQBusy, "is running")
			stop()
		}})
		refused(t, err, context.Canceled, "")
		_, err = restore(t, to, other)
		refused(t, err, parsec.ErrInvalidArgument, "has not ended")
		_, err = to.MigrateFrom(t.Context(), from, dlq.CopyOptions{Merge: true})
		refused(t, err, parsec.ErrInvalidArgument, "has not ended")
		must(restore(t, to, backup))
		equal(t, "restored", withoutIDs(t, to), withoutIDs(t, from))
		equal(t, "audit", strings.Join(audited, ", "), "restore error, restore error, restore error, migrate error, restore done, backup done")
	})
}

func TestCopiesInTwoProcessesWriteOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from := sourceOfEveryKind(t)
		for name, copyTo := range copiers(t, from) {
			store := must(memdlq.New())
			first, second := open(t, parsec.Options{DLQ: store, NoWorkers: true}), open(t, parsec.Options{DLQ: store, NoWorkers: true})
			err := copyTo(t.Context(), first, func() {
				time.Sleep(time.Minute) // which takes several renewals of the lease
				refused(t, copyTo(t.Context(), second, func() {}), parsec.ErrDLQBusy, "is running")
			})
			equal(t, name+": error", err, nil)
			equal(t, name, withoutIDs(t, second), withoutIDs(t, from))
		}
	})
}

// outboxWith is storage whose outbox asks a function before each Sync and Uniques.
type outboxWith struct {
	outbox.Store
	before func(method string) error
}

func (o outboxWith) Outbox(context.Context) (outbox.Store, error) { return o, nil }

func (o outboxWith) Sync(ctx context.Context, req outbox.SyncRequest) (outbox.SyncResult, error) {
	if err := o.before("Sync"); err != nil {
		return outbox.SyncResult{}, err
	}
	return o.Store.Sync(ctx, req)
}

func (o outboxWith) Uniques(ctx context.Context, req outbox.UniquesRequest) ([]outbox.Unique, string, error) {
	if err := o.before("Uniques"); err != nil {
		return nil, "", err
	}
	return o.Store.Uniques(ctx, req)
}

func TestACopyThatCannotRenewItsLeaseStopsAndAnotherTakesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from := sourceOfEveryKind(t)
		for name, copyTo := range copiers(t, from) {
			var cutOff atomic.Bool
			store := must(memdlq.New())
			first := open(t, parsec.Options{DLQ: store, NoWorkers: true, Outbox: outboxWith{must(store.Outbox(t.Context())), func(string) error {
				if cutOff.Load() {
					return errDown
				}
				return nil
			}}})
			second := open(t, parsec.Options{DLQ: store, NoWorkers: true})
			refused(t, copyTo(t.Context(), first, func() {
				if !cutOff.Swap(true) {
					equal(t, name+": the second's error", copyTo(t.Context(), second, func() {}), nil)
				}
			}), parsec.ErrSinkUnavailable, "run this one again")
			equal(t, name, withoutIDs(t, second), withoutIDs(t, from))
		}
	})
}

func TestACopyDropsTheRepeatsThatItsSourceWould(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unique := guarded(parsec.SinkOptions{UniqueFor: time.Hour})
		from, messages := open(t, unique, newReceiver("orders", nil)), make([]sink.Message, 1100)
		for i := range messages {
			messages[i].ID = fmt.Sprint("delivered-", i)
		}
		must(from.EnqueueMany(t.Context(), "orders", messages))
		time.Sleep(20 * time.Minute)
		copies := map[*parsec.Parsec]*receiver{}
		for name, copyTo := range copiers(t, from) {
			r := newReceiver("orders", nil)
			to := open(t, unique, r)
			equal(t, name+": error", copyTo(t.Context(), to, func() {}), nil)
			copies[to] = r
		}
		for _, want := range []int{0, len(messages)} { // within the first hour, and past it
			for to := range copies {
				must(to.EnqueueMany(t.Context(), "orders", messages))
			}
			time.Sleep(41 * time.Minute)
			for _, r := range copies {
				equal(t, "sent by a copy", r.attempts(), want)
			}
		}
	})
}

func TestABackupNeverHasAnIDWithoutItsMessage(t *testing.T) {
	store, opts := must(memdlq.New()), guarded(parsec.SinkOptions{UniqueFor: time.Hour})
	opts.DLQ, opts.NoWorkers = store, true
	sender := open(t, opts, newReceiver("orders", nil))
	backup := backupOf(t, open(t, parsec.Options{DLQ: store, NoWorkers: true, Outbox: outboxWith{must(store.Outbox(t.Context())), func(method string) (err error) {
		if method == "Uniques" {
			_, err = sender.Enqueue(t.Context(), "orders", sink.Message{ID: "late"})
		}
		return err
	}}}))
	equal(t, "ids", strings.Count(backup, `"parsec":"unique"`), 1)
	equal(t, "messages", strings.Count(backup, `"message_id":"late"`), 1)
}

// watchedStore calls a function before each Scan that reads dead letters in order.
type watchedStore struct {
	*memdlq.Store
	beforeScan func()
}

func (s *watchedStore) Scan(ctx context.Context, req dlq.ScanRequest) ([]dlq.Record, bool, error) {
	if req.Notes {
		s.beforeScan()
	}
	return s.Store.Scan(ctx, req)
}

func TestABackupHasAMessageThatMovesJustBeforeEachRead(t *testing.T) {
	for moves := range 6 {
		synctest.Test(t, func(t *testing.T) {
			store, r := must(memdlq.New()), newReceiver("orders", sink.Terminal(errDown))
			server := open(t, parsec.Options{DLQ: store}, r)
			must(server.Enqueue(t.Context(), "orders", sink.Message{ID: "moving"}))
			time.Sleep(time.Second)
			left := moves
			// Each dead letter is replayed as it is about to be read, and parked again before the outbox is.
			watched := &watchedStore{Store: store, beforeScan: func() {
				if left--; left >= 0 {
					must(server.DLQ().ReplayAsync(t.Context(), deadLetter(t, server, "moving"), nil))
					time.Sleep(time.Second)
				}
			}}
			backup := backupOf(t, open(t, parsec.Options{DLQ: watched, NoWorkers: true}))
			equal(t, fmt.Sprint("moves made of ", moves), left < 0, true)
			equal(t, "the backup has the message", strings.Contains(backup, `"message_id":"moving"`), true)
		})
	}
}

func TestABackupHasADeadLetterThatIsReplayedAsItIsAboutToBeRead(t *testing.T) {
	store := must(memdlq.New())
	other := open(t, parsec.Options{DLQ: store, NoWorkers: true}, newReceiver("orders", nil))
	id := must(other.DLQ().Park(t.Context(), "orders", sink.Message{ID: "moving"}, dlq.Failure{}))
	watched := &watchedStore{Store: store, beforeScan: func() { must(other.DLQ().ReplayAsync(t.Context(), id, nil)) }}
	equal(t, "contents", must(open(t, parsec.Options{DLQ: watched, NoWorkers: true}).Backup(t.Context(), io.Discard, parsec.BackupOptions{})), parsec.BackupContents{Outbox: 1})
}

func TestALongBackupKeepsItsOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := must(memdlq.New())
		server := open(t, parsec.Options{DLQ: store}, newReceiver("orders", nil))
		for range 250 { // several pages of batches of receipts
			must(server.PublishOrSink(t.Context(), "orders", sink.Message{}))
			time.Sleep(50 * time.Millisecond)
		}
		_ = server.Close()
		from := open(t, parsec.Options{DLQ: store, NoWorkers: true}, newReceiver("orders", nil))
		must(from.EnqueueMany(t.Context(), "orders", slices.Repeat([]sink.Message{{OrderKey: "k", Body: []byte(strings.Repeat("x", 3000))}}, 2100)))
		to := open(t, parsec.Options{NoWorkers: true})
		equal(t, "contents", must(restore(t, to, backupOf(t, from))), parsec.BackupContents{Outbox: 2100, Receipts: 250})
		equal(t, "the same", backupLines(t, to) == backupLines(t, from), true)
	})
}

// backupLines is a backup without its first and last lines.
func backupLines(t *testing.T, p *parsec.Parsec) string {
	t.Helper()
	lines := strings.SplitAfter(backupOf(t, p), "\n")
	return strings.Join(lines[1:len(lines)-2], "")
}
