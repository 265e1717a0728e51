package redisdlq

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/parsec/parsec/dlq"
)

// readEntry decodes a reply to XRANGE that holds one entry with these fields.
func readEntry(t *testing.T, fields ...[]byte) dlq.Record {
	var values []any
	for _, field := range fields {
		values = append(values, string(field))
	}
	reply := []any{[]any{"7-1", values}}
	records := appendRecords(nil, "orders", reply)
	if len(records) != 1 || records[0].ID != (dlq.ID{MS: 7, N: 1}) || records[0].Sink != "orders" {
		t.Fatalf("%q was read as %+v", reply, records)
	}
	return records[0]
}

func FuzzEntry(f *testing.F) {
	f.Add([]byte("2027-01-01T00:00:00.000001Z reason=exhausted attempts=5 error=503"), []byte("\x00\r\n"), []byte("1-1"))
	f.Add([]byte("2027-01-01T01:00:00+01:00 reason=a%20b attempts=0 error= attempts=1"), []byte(""), []byte(""))
	f.Add([]byte("junk"), []byte("*1\r\n"), []byte("junk"))
	f.Fuzz(func(t *testing.T, failure, data, lineage []byte) {
		fields := [][]byte{[]byte("failure"), failure, []byte("data"), data}
		if len(lineage) > 0 {
			fields = append(fields, []byte("replay_of"), lineage)
		}
		first := readEntry(t, fields...)
		if first.At.IsZero() {
			if !bytes.Contains(first.Data, failure) || !bytes.Contains(first.Data, data) || !bytes.Contains(first.Data, lineage) {
				t.Fatalf("a damaged entry lost a field: %q", first.Data)
			}
			return
		}
		if !bytes.Equal(first.Data, data) {
			t.Fatalf("the data %q was read as %q", data, first.Data)
		}
		if year := first.At.Year(); year < 1970 || year > 9999 {
			return // Add is never given such a time
		}
		fields[1] = appendFailure(nil, &first)
		if again := readEntry(t, fields...); !reflect.DeepEqual(again, first) {
			t.Fatalf("%+v was written as %q, and read as %+v", first, fields[1], again)
		}
	})
}
