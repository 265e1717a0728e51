package consumer

import (
	"reflect"
	"slices"
	"testing"
)

func TestEmptyFieldsCountTowardsMemoryLimits(t *testing.T) {
	const pairs = 1000
	d := newDelivery(List("l"), "", openValue(frame(append(make(fields, 2*pairs), payloadField, ""))), 1)
	if d.size < 2*pairs*16 {
		t.Errorf("%d empty fields count as %d bytes", pairs, d.size)
	}
}

// Any value is a frame or a plain body, and its copy is the same message.
func FuzzFrame(f *testing.F) {
	for _, seed := range []string{
		"", "plain", "PARSEC1;", "PARSEC1;8:_payload,2:hi,", "PARSEC1;8:_payload,0:,3:h:a,1:\xff,",
		"PARSEC1;8:_payload,", "PARSEC1;8:_payload,3:hi,", "PARSEC1;8:_payload,+2:hi,", "PARSEC1;99999999999999999999:",
		"PARSEC1;8:_payload,0:,11:_parsec_key,1:k,15:h:x-retry-count,2:-1,",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if got := unframe(frame(fields{value, value})); !slices.Equal(got, fields{value, value}) {
			t.Fatalf("a frame of it came back as %q", got)
		}
		d := newDelivery(List("k"), "ref", openValue(value), 1)
		if !unframe(value).has(payloadField) && string(d.message().Body) != value {
			t.Fatalf("a plain value became %q", d.message().Body)
		}
		checkCopy(t, d, func(packed fields) envelope { return openValue(packed[0]) })

		// The same strings as a stream entry, whether or not they are Parsec's.
		for _, entry := range []fields{unframe(value), {frameField, value}} {
			if entry != nil {
				checkCopy(t, newDelivery(Stream("k", "g"), "ref", openEntry(entry), 1), openEntry)
			}
		}
	})
}

func checkCopy(t *testing.T, d *delivery, open func(fields) envelope) {
	again := newDelivery(d.Source, "ref", open(d.copyFor("g")), 1)
	if d.Attempt < 1 || again.Attempt != min(d.Attempt+1, 1<<maxCountBits) || again.reader != "g" {
		t.Fatalf("attempt %d was followed by %d, for %q", d.Attempt, again.Attempt, again.reader)
	}
	before, after := d.message(), again.message()
	put(&before.Headers, RetryCountHeader, after.Headers[RetryCountHeader])
	if !reflect.DeepEqual(before, after) {
		t.Fatalf("%q was copied as %q", before, after)
	}
}
