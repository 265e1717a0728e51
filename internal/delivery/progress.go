package delivery

import (
	"encoding/binary"
	"math"

	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
)

// Progress is the Note of a message's row. It is sealed as package record seals
// a message, around a zero and then these fields in order.
type Progress struct {
	// Attempts were charged to the message. Throttled sends were not.
	Attempts, Throttled int
	// Deaths counts the processes in a row that died while sending it.
	Deaths int
	// Since is when it was first due, or zero if that is still the row's Due.
	Since outbox.Time
	// Reason is set once the attempts have ended, while it waits to be parked.
	Reason    retrier.Reason
	LastError string
	History   []retrier.Attempt
	// step goes up with each send, again if that is charged, and with each try at parking.
	// So of two processes that read the same note, the one that got further has the higher.
	step uint32
}

// lastStep is that of a hold's note, so that a late result does not replace it.
const lastStep = math.MaxUint32

func (p *Progress) advance() { p.step = min(p.step, lastStep-1) + 1 }

// sealNote ends a note with its step and checksum.
func sealNote(b []byte, step uint32) []byte {
	return record.Seal(binary.BigEndian.AppendUint32(b, step))
}

// The first field of a note says which kind it is.
const (
	progressNote = iota
	holdNote
)

// Encode returns p as a Note.
func (p *Progress) Encode() []byte {
	b := append(make([]byte, 0, 64+len(p.LastError)+16*len(p.History)), record.Format, progressNote)
	b = record.AppendNumber(record.AppendNumber(record.AppendNumber(b, p.Attempts), p.Throttled), p.Deaths)
	b = record.AppendString(record.AppendString(record.AppendNumber(b, p.Since), p.Reason), p.LastError)
	return sealNote(record.AppendHistory(b, p.History, p.LastError), p.step)
}

// ProgressOf reads a row's note. With a damaged one, the message starts afresh.
func ProgressOf(row *outbox.Row) (p Progress) {
	if len(row.Note) > 0 {
		r := record.Open(row.Note)
		kind := r.Number()
		p = Progress{
			Attempts: int(r.Number()), Throttled: int(r.Number()), Deaths: int(r.Number()), Since: outbox.Time(r.Number()),
			Reason: retrier.Reason(r.Text()), LastError: r.Text(),
		}
		if p.History = r.History(p.LastError); r.Failed() || kind != progressNote {
			p = Progress{}
		}
		p.step = outbox.StepOf(row.Note) // even of a damaged note, or nothing could replace it
	}
	if p.Since == 0 {
		p.Since = max(row.Accepted, row.Due)
	}
	return p
}

// Hold is the Note of a hold: the dead letter that keeps a key waiting. With the
// zero Hold, as after a restore, any dead letter of the key does.
type Hold struct {
	// DLQ is the Identity of the store in which the ids are valid.
	DLQ string
	// Lineage is the dead letter's id, and Entry that of the entry of its lineage that was last seen.
	Lineage, Entry string
}

func (h Hold) encode() []byte {
	return sealNote(record.AppendString(record.AppendString(record.AppendString([]byte{record.Format, holdNote}, h.DLQ), h.Lineage), h.Entry), lastStep)
}

// HoldOf reads a hold's note.
func HoldOf(row *outbox.Row) Hold {
	r := record.Open(row.Note)
	kind := r.Number()
	if h := (Hold{DLQ: r.Text(), Lineage: r.Text(), Entry: r.Text()}); kind == holdNote && !r.Failed() {
		return h
	}
	return Hold{}
}
