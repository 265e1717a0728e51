package parsec_test

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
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
