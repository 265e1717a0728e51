package dlq

import "github.com/parsec/parsec/internal/record"

// note is what a Queue keeps about a lineage. It is sealed as package record
// seals a message, around these fields in order.
type note struct {
	rounds    int
	discarded bool
}

// record encodes the item, which belongs to lineage unless that is zero.
func (it *Item) record(lineage ID, origin int64) Record {
	r := Record{At: it.At, Attempts: it.Attempts, Reason: it.Reason, Error: it.LastError, Lineage: lineage, Data: it.Raw}
	if !it.Damaged {
		content := record.Content{Message: it.Message, Traceparent: it.Traceparent, History: it.History, Accepted: it.AcceptedAt, Origin: origin}
		r.Data = content.Encode(it.LastError)
	}
	return r
}

// item decodes a record, credentials and all. Its Body shares the record's Data.
func (r *Record) item() (it Item) {
	r.decode(&it)
	return it
}

// decode is item, into a zero Item.
func (r *Record) decode(it *Item) {
	var content record.Content
	if content.Decode(r.Data, r.Error) {
		it.Message, it.Traceparent, it.History, it.AcceptedAt = content.Message, content.Traceparent, content.History, content.Accepted
	} else {
		it.Damaged, it.Raw = true, r.Data
	}
	it.ID, it.Sink, it.At, it.ReplayOf = r.ID.String(), r.Sink, r.At, r.Lineage.text()
	it.Attempts, it.Reason, it.LastError = r.Attempts, r.Reason, r.Error
	if len(r.Note) > 0 {
		n := decodeNote(r.Note)
		it.Rounds, it.LineageDiscarded = n.rounds, n.discarded
	}
}

// encode writes format 1, which an earlier release that is still running can read.
// That format has five more fields, which were for messages in its outbox.
func (n note) encode() []byte {
	var discarded byte
	if n.discarded {
		discarded = 1
	}
	return record.Seal(append(record.AppendNumber([]byte{1}, n.rounds), discarded, 0, 0, 0, 0, 0))
}

func decodeNote(data []byte) (n note) {
	if len(data) == 0 {
		return n
	}
	r := record.Open(data)
	if n.rounds, n.discarded = int(r.Number()), r.Number() != 0; r.Failed() {
		return note{discarded: true} // it may have said so, and a repeat cannot be undone
	}
	return n
}
