package record

import (
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/parsec/parsec/retrier"
)

// Format is the first byte of what this release writes. It reads every earlier format.
const Format = 2

// Seal appends the checksum of b, which starts with its format.
func Seal(b []byte) []byte { return binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b)) }

// unseal returns what stands between a known format and a matching checksum.
func unseal(b []byte) (format byte, fields []byte, ok bool) {
	end := len(b) - crc32.Size
	if end < 1 || b[0] < 1 || b[0] > Format || crc32.ChecksumIEEE(b[:end]) != binary.BigEndian.Uint32(b[end:]) {
		return 0, nil, false
	}
	return b[0], b[1:end], true
}

// AppendNumber appends a number that is not negative.
func AppendNumber[T ~int | ~int64](b []byte, n T) []byte { return binary.AppendUvarint(b, uint64(n)) }

// AppendString appends a length and that many bytes.
func AppendString[T ~string | []byte](b []byte, s T) []byte {
	return append(AppendNumber(b, len(s)), s...)
}

// AppendTime appends Unix microseconds, or zero for the zero time.
func AppendTime(b []byte, t time.Time) []byte {
	if t.IsZero() {
		return append(b, 0)
	}
	return AppendNumber(b, t.UnixMicro())
}

func appendMap(b []byte, m map[string]string) []byte {
	b = AppendNumber(b, len(m))
	for key, value := range m {
		b = AppendString(AppendString(b, key), value)
	}
	return b
}

// AppendHistory appends a list of attempts. An error that equals lastError,
// which the reader must know, takes one byte.
func AppendHistory(b []byte, history []retrier.Attempt, lastError string) []byte {
	b = AppendNumber(b, len(history))
	for i := range history {
		a := &history[i]
		if b = AppendTime(b, a.At); a.Error == lastError {
			b = append(b, 0)
		} else {
			b = AppendString(append(b, 1), a.Error)
		}
		b = AppendString(AppendNumber(AppendNumber(b, max(a.Duration.Microseconds(), 0)), max(a.Status, 0)), a.Answer)
	}
	return b
}

// Reader reads fields from one string, so that they all share one allocation.
// After a failure it returns zeros.
type Reader struct {
	format byte
	rest   string
	failed bool
}

// Open checks sealed data, and returns a Reader of its fields.
func Open(data []byte) Reader {
	format, fields, ok := unseal(data)
	return Reader{format: format, rest: string(fields), failed: !ok}
}

// Failed reports whether the data was damaged, as far as it has been read.
func (r *Reader) Failed() bool { return r.failed }

// More reports whether any fields are left.
func (r *Reader) More() bool { return r.rest != "" }

func (r *Reader) fail() { r.rest, r.failed = "", true }

// Number reads what AppendNumber wrote.
func (r *Reader) Number() int64 {
	if r.rest != "" && r.rest[0] < 0x80 { // most are one byte
		value := r.rest[0]
		r.rest = r.rest[1:]
		return int64(value)
	}
	value, n := binary.Uvarint([]byte(r.rest[:min(len(r.rest), binary.MaxVarintLen64)]))
	if n <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[n:]
	return int64(value)
}

// length reads a count of things that each take a byte or more.
func (r *Reader) length() int {
	n := r.Number()
	if n < 0 || n > int64(len(r.rest)) {
		r.fail()
		return 0
	}
	return int(n)
}

// Text reads what AppendString wrote.
func (r *Reader) Text() string {
	n := r.length()
	s := r.rest[:n]
	r.rest = r.rest[n:]
	return s
}

// Time reads what AppendTime wrote.
func (r *Reader) Time() time.Time {
	if micros := r.Number(); micros != 0 {
		return time.UnixMicro(micros).UTC()
	}
	return time.Time{}
}

func (r *Reader) pairs() map[string]string {
	n := r.length()
	if n == 0 {
		return nil
	}
	m := make(map[string]string, min(n, 64))
	for range n {
		key := r.Text()
		m[key] = r.Text()
	}
	return m
}

// History reads what AppendHistory wrote.
func (r *Reader) History(lastError string) []retrier.Attempt {
	n := r.length()
	if n > retrier.MaxHistory {
		r.fail()
	}
	if n == 0 || r.failed {
		return nil
	}
	history := make([]retrier.Attempt, n)
	for i := range history {
		a := &history[i]
		if a.At, a.Error = r.Time(), lastError; r.Number() != 0 {
			a.Error = r.Text()
		}
		if r.format > 1 {
			a.Duration, a.Status, a.Answer = time.Duration(r.Number())*time.Microsecond, int(r.Number()), r.Text()
		}
	}
	return history
}
