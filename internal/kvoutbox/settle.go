package kvoutbox

import (
	"context"
	"slices"

	"github.com/parsec/parsec/outbox"
)

// settlement is a SettleRequest that shares no slice with its caller.
type settlement struct {
	sink    string
	now     outbox.Time
	changes []change
	history historyChange
	size    int
}

type change struct {
	seq    int64
	action outbox.Action
	due    outbox.Time
	note   []byte // encoded, or nil
	step   uint32
}

func (s *store) Settle(ctx context.Context, req outbox.SettleRequest) ([]outbox.ChangeResult, error) {
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	st := &settlement{sink: req.Sink, now: req.Now, changes: make([]change, len(req.Changes)), history: newHistoryChange(req)}
	for i := range req.Changes {
		c := &req.Changes[i]
		st.changes[i] = change{seq: c.Row.Seq, action: c.Action, due: c.Due, step: outbox.StepOf(c.Note)}
		if len(c.Note) > 0 && c.Action != outbox.Remove {
			st.changes[i].note = encodeBytes(c.Note)
		}
		st.size += overhead + len(c.Note)
	}
	var results []outbox.ChangeResult
	err := s.update(ctx, st.size+len(st.history.addData), func(tx *txn) (err error) {
		results, err = st.apply(tx)
		return err
	})
	if err != nil {
		return nil, err
	}
	return results, nil
}

func (st *settlement) has(action outbox.Action) bool {
	return slices.ContainsFunc(st.changes, func(c change) bool { return c.action == action })
}

func (st *settlement) apply(tx *txn) ([]outbox.ChangeResult, error) {
	roomForNotes, err := st.reserve(tx)
	if err != nil {
		return nil, err
	}
	type front struct {
		change int
		row    row
	}
	var removedFronts []front
	results, removed := make([]outbox.ChangeResult, len(st.changes)), false
	for i, c := range st.changes {
		r, found := tx.row(c.seq)
		if !found || r.Sink != st.sink {
			continue
		}
		if results[i] = (outbox.ChangeResult{Found: true, Late: tx.isLate(&r, c)}); results[i].Late {
			continue
		}
		if c.action != outbox.Remove {
			if !roomForNotes && tx.noteGrowth(c) > 0 {
				c.note = nil
			}
			tx.change(&r, c)
			continue
		}
		tx.remove(&r)
		removed = true
		if r.OrderKey != "" && !r.Behind {
			removedFronts = append(removedFronts, front{i, r})
		}
	}
	// Keys advance last, since the next row of one may be removed by the same call.
	for _, f := range removedFronts {
		results[f.change].Advanced = tx.advanceKey(&f.row, st.now)
	}
	st.history.apply(tx, removed || !st.has(outbox.Remove))
	return results, nil
}

// reserve finds room for what the changes add. Storage that is nearly full first
// leaves out notes that grow, so that sending can go on, and then refuses due
// times. It never refuses a call that frees room.
func (st *settlement) reserve(tx *txn) (roomForNotes bool, err error) {
	notes, dueTimes := 0, 0
	for _, c := range st.changes {
		notes += tx.noteGrowth(c)
		if c.action == outbox.Postpone {
			dueTimes += overhead
		}
	}
	frees := st.has(outbox.Remove) || st.has(outbox.MakeHold) || st.history.frees()
	if dueTimes > 0 {
		if err := tx.Reserve(ForDueTimes, dueTimes, 0); err != nil && !frees {
			return false, err
		}
	}
	if notes == 0 {
		return true, nil
	}
	err = tx.Reserve(ForNotes, notes, 0)
	if frees || dueTimes > 0 {
		return err == nil, nil
	}
	return err == nil, err
}

// isLate reports whether the row has a note of a higher step than the change's.
func (tx *txn) isLate(r *row, c change) bool {
	applies := c.action == outbox.Annotate || c.action == outbox.Postpone && !r.isHold()
	return applies && c.note != nil && r.hasNote && c.step < outbox.StepOf(tx.note(r.Seq))
}

// noteGrowth is how many bytes the change's note adds.
func (tx *txn) noteGrowth(c change) int {
	if c.note == nil {
		return 0
	}
	old := tx.Get(notesTable, intKey(c.seq))
	if old == nil {
		return len(c.note) + overhead
	}
	return max(len(c.note)-len(old), 0)
}

func (tx *txn) remove(r *row) {
	tx.replace(r, nil)
	if !r.isHold() {
		tx.Delete(DataTable, intKey(r.Seq))
	}
	if r.hasNote {
		tx.Delete(notesTable, intKey(r.Seq))
	}
}

// change applies any action but Remove.
func (tx *txn) change(old *row, c change) {
	r := *old
	switch {
	case c.action == outbox.Postpone && r.isHold():
		return
	case c.action == outbox.Postpone:
		r.Due = c.due
	case c.action == outbox.MakeHold && r.OrderKey != "" && !r.isHold():
		r.Rank = outbox.Hold
		tx.joinKey(&r)
		tx.Delete(DataTable, intKey(r.Seq))
	}
	if c.note != nil {
		r.hasNote = true
		tx.Put(notesTable, intKey(r.Seq), c.note)
	}
	tx.replace(old, &r)
}
