package dlq

import "github.com/parsec/parsec/internal/record"

// note is what a Queue keeps about a lineage. It is sealed as package record
// seals a message, around these fields in order.
type note struct {
	rounds    int
	discarded bool
	// For a message in an outbox: its deaths in a row, and its attempts so far.
	deaths   int
	progress Failure
}

// record encodes the item, which belongs to lineage unless that is zero.
func (it *Item) record(lineage ID) Record {
	r := Record{At: it.At, Attempts: it.Attempts, Reason: it.Reason, Error: it.LastError, Lineage: lineage, Data: it.Raw}
	if !it.Damaged {
		content := record.Content{Message: it.Message, Traceparent: it.Traceparent, History: it.History, Accepted: it.AcceptedAt}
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
		if p := n.progress; p.Attempts > 0 || p.Reason != "" {
			it.Attempts, it.Reason, it.LastError, it.History = p.Attempts, p.Reason, p.Error, p.History
		}
	}
}

// encode writes format 1, which holds all that a note needs.
func (n note) encode() []byte {
	discarded := 0
	if n.discarded {
		discarded = 1
	}
	b := []byte{1}
	for _, number := range [...]int{n.rounds, discarded, n.deaths, n.progress.Attempts} {
		b = record.AppendNumber(b, number)
	}
	b = record.AppendString(record.AppendString(b, n.progress.Reason), n.progress.Error)
	if len(n.progress.History) > 0 {
		b[0] = record.Format
	}
	return record.Seal(record.AppendHistory(b, n.progress.History, n.progress.Error))
}

func decodeNote(data []byte) (n note) {
	if len(data) == 0 {
		return n
	}
	r := record.Open(data)
	n.rounds, n.discarded, n.deaths = int(r.Number()), r.Number() != 0, int(r.Number())
	n.progress = Failure{Attempts: int(r.Number()), Reason: Reason(r.Text()), Error: r.Text()}
	n.progress.History = r.History(n.progress.Error)
	if r.Failed() {
		return note{discarded: true} // it may have said so, and a repeat cannot be undone
	}
	return n
}
