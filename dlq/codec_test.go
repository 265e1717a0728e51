package dlq

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

func sampleRecord() Record {
	item := Item{
		At: stamp(), LastError: "last", History: []retrier.Attempt{{At: stamp(), Error: "first"}, {At: stamp(), Error: "last"}},
		Message: sink.Message{ID: "m", Subject: "s", Body: []byte("b\xff"), Headers: map[string]string{"k": "v"}},
	}
	return item.record(ID{}, 0)
}

func TestAnyChangedByteIsDamage(t *testing.T) {
	r := sampleRecord()
	if r.item().Damaged {
		t.Fatal("the sound record is damaged")
	}
	for i := range r.Data {
		r.Data[i] ^= 0x10
		short := Record{Data: r.Data[:i]}
		if !r.item().Damaged || !short.item().Damaged {
			t.Errorf("a change at byte %d went unnoticed", i)
		}
		r.Data[i] ^= 0x10
	}
}

// The fuzzer's bytes get a valid checksum, so that they reach the decoder.
func FuzzRecord(f *testing.F) {
	sample := sampleRecord().Data
	f.Add(sample[:len(sample)-4], []byte{1, 1, 0, 0, 1, 0, 1, 'e', 0})
	f.Fuzz(func(t *testing.T, data, noteData []byte) {
		r := Record{At: time.Unix(1, 0).UTC(), Error: "last", Data: record.Seal(data[:len(data):len(data)])}
		item := r.item()
		again := item.record(ID{}, 0)
		if got := again.item(); !reflect.DeepEqual(got, item) {
			t.Errorf("decoded %+v, then %+v", item, got)
		}
		if _, err := json.Marshal(item); err != nil {
			t.Error(err)
		}
		n := decodeNote(record.Seal(noteData[:len(noteData):len(noteData)]))
		if got := decodeNote(n.encode()); !reflect.DeepEqual(got, n) {
			t.Errorf("decoded the note %+v, then %+v", n, got)
		}
	})
}

// A cursor is the id of a page's last item, so this covers both.
func FuzzIDAndCursor(f *testing.F) {
	for _, seed := range []string{"1767225600123-0", "0-0", "1--1", "+1-1", "9223372036854775808-0", "01-1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		id, err := ParseID(text)
		if err != nil {
			return
		}
		if again, err := ParseID(id.String()); err != nil || again != id || id.MS < 0 || id.N < 0 {
			t.Errorf("%q gave %v, then %v, %v", text, id, again, err)
		}
	})
}
