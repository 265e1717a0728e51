package operator

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/retrier"
)

// fingerprint recognises the dead letter of a row that was being parked as it was
// cancelled. Equal messages may be accepted together, so their content is not enough.
type fingerprint struct {
	accepted int64
	digest   uint64
	// after is an id that the dead letter's is above.
	after dlq.ID
	// lastAttempt is when that began if the row was spent, and otherwise zero.
	lastAttempt int64
}

// dlqClockAllowance is how far the DLQ's clock may be behind.
const dlqClockAllowance = 30 * time.Second

// fingerprintOf takes a row, and the id of the newest dead letter before that was read.
// A row gets its reason before it is parked, so only one with a reason can be in the DLQ already.
func fingerprintOf(row *dlq.Item, newest dlq.ID) fingerprint {
	f := fingerprint{accepted: row.AcceptedAt.UnixMicro(), digest: record.Digest(&row.Message), after: newest}
	if row.Reason != "" {
		f.lastAttempt = lastAttempt(row.History)
		f.after = dlq.ID{MS: time.UnixMicro(cmp.Or(f.lastAttempt, row.At.UnixMicro())).Add(-dlqClockAllowance).UnixMilli()}
	}
	return f
}

func lastAttempt(history []retrier.Attempt) int64 {
	if len(history) == 0 {
		return 0
	}
	return history[len(history)-1].At.UnixMicro()
}

func (f fingerprint) compare(other fingerprint) int {
	return cmp.Or(cmp.Compare(f.accepted, other.accepted), cmp.Compare(f.digest, other.digest))
}

// isAmong reports whether a dead letter has one of the sorted fingerprints. Its time
// rules most out, with no hashing.
func isAmong(sorted []fingerprint, id dlq.ID, content *record.Content) bool {
	own := fingerprint{accepted: content.Accepted.UnixMicro()}
	if _, found := slices.BinarySearchFunc(sorted, own.accepted, func(f fingerprint, at int64) int { return cmp.Compare(f.accepted, at) }); !found {
		return false
	}
	own.digest = record.Digest(&content.Message)
	for i, _ := slices.BinarySearchFunc(sorted, own, fingerprint.compare); i < len(sorted) && sorted[i].compare(own) == 0; i++ {
		if f := sorted[i]; id.Compare(f.after) > 0 && (f.lastAttempt == 0 || f.lastAttempt == lastAttempt(content.History)) {
			return true
		}
	}
	return false
}

// scanDLQ reads the DLQ's store itself, since a list masks and cuts messages.
func (o *Operator) scanDLQ(ctx context.Context, req dlq.ScanRequest) ([]dlq.Record, bool, error) {
	ctx, cancel := context.WithTimeout(ctx, o.engine.StoreTimeout)
	defer cancel()
	records, more, err := o.engine.DLQStore.Scan(ctx, req)
	if err != nil {
		return nil, false, errcode.Unavailable.Errorf("the messages are cancelled, but the DLQ could not be checked for any that were being parked: %w", err)
	}
	return records, more, nil
}

// newestParked returns the id of a sink's newest dead letter, or zero.
func (o *Operator) newestParked(ctx context.Context, sinkName string) (dlq.ID, error) {
	records, _, err := o.scanDLQ(ctx, dlq.ScanRequest{Sink: sinkName, Reverse: true, Limit: 1, MaxBytes: 1})
	if len(records) == 0 {
		return dlq.ID{}, err
	}
	return records[0].ID, nil
}

// discardParked discards the dead letters that have any of the fingerprints, which it sorts.
func (o *Operator) discardParked(ctx context.Context, sinkName string, removed []fingerprint) error {
	slices.SortFunc(removed, fingerprint.compare)
	earliest := slices.MinFunc(removed, func(a, b fingerprint) int { return a.after.Compare(b.after) })
	req := dlq.ScanRequest{Sink: sinkName, After: earliest.after, Limit: dlq.MaxBatch, MaxBytes: pageBytes}
	for {
		records, more, err := o.scanDLQ(ctx, req)
		for _, r := range records {
			var content record.Content
			if req.After = r.ID; content.Decode(r.Data, r.Error) && isAmong(removed, r.ID, &content) {
				if _, err := o.parked.DiscardLineage(ctx, r.ID.String()); err != nil && !errors.Is(err, dlq.ErrNotFound) {
					return err
				}
			}
		}
		if !more || len(records) == 0 {
			return err
		}
	}
}
