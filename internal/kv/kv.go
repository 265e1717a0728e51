// Package kv encodes keys and values for ordered key-value storage.
package kv

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strings"
)

// Key is a key being built. Keys sort as their fields do. As with append, a
// method may write into the spare capacity of its receiver.
type Key []byte

// IntLen is the length of a number in a key.
const IntLen = 8

// Int appends a number. Negative ones sort last.
func (k Key) Int(n int64) Key { return binary.BigEndian.AppendUint64(k, uint64(n)) }

// Byte appends one byte.
func (k Key) Byte(b byte) Key { return append(k, b) }

// Text appends any bytes, in such a way that no text is a prefix of another.
func (k Key) Text(s string) Key {
	return append(append(k, strings.ReplaceAll(s, "\x00", "\x00\xff")...), 0, 1)
}

// Copy returns a copy with room for two more numbers and a byte.
func (k Key) Copy() Key { return append(make(Key, 0, len(k)+2*IntLen+1), k...) }

// End returns the lowest key above all that start with k, which must have a byte below 255.
func (k Key) End() Key {
	for k[len(k)-1] == 0xff {
		k = k[:len(k)-1]
	}
	end := slices.Clone(k)
	end[len(end)-1]++
	return end
}

// IntAt reads the number at the start of b.
func IntAt(b []byte) int64 { return int64(binary.BigEndian.Uint64(b)) }

// LastInt reads the number at the end of b.
func LastInt(b []byte) int64 { return IntAt(b[len(b)-IntLen:]) }

// CutText reads the text at the start of b, and returns what follows it.
func CutText(b []byte) (text string, rest []byte) {
	escaped, _, _ := strings.Cut(string(b), "\x00\x01")
	return strings.ReplaceAll(escaped, "\x00\xff", "\x00"), b[min(len(escaped)+2, len(b)):]
}

// Encoder is a value being built: a run of fields, and then their CRC-32, since
// the storage may not notice damage.
type Encoder []byte

// Int appends a varint.
func (e Encoder) Int(n int64) Encoder { return binary.AppendVarint(e, n) }

// Bool appends 1 or 0, as Int does.
func (e Encoder) Bool(b bool) Encoder {
	if b {
		return e.Int(1)
	}
	return e.Int(0)
}

// Text appends a length and then the text.
func (e Encoder) Text(s string) Encoder { return append(e.Int(int64(len(s))), s...) }

// Finish appends the checksum.
func (e Encoder) Finish() []byte { return binary.BigEndian.AppendUint32(e, crc32.ChecksumIEEE(e)) }

// FinishWith returns a new value that has the fields, then rest, then the checksum.
func (e Encoder) FinishWith(rest []byte) []byte {
	return append(append(make(Encoder, 0, len(e)+len(rest)+crc32.Size), e...), rest...).Finish()
}

// Decoder reads a value. Once OK is false, it returns zeros.
type Decoder struct {
	// Rest is the part of the value that has not been read.
	Rest []byte
	OK   bool
}

// Decode checks a value's checksum, and returns a Decoder for its fields.
func Decode(value []byte) Decoder {
	n := len(value) - crc32.Size
	if n < 0 || crc32.ChecksumIEEE(value[:n]) != binary.BigEndian.Uint32(value[n:]) {
		return Decoder{}
	}
	return Decoder{value[:n], true}
}

// Int reads a number.
func (d *Decoder) Int() int64 {
	n, width := binary.Varint(d.Rest)
	if width <= 0 {
		*d = Decoder{}
		return 0
	}
	d.Rest = d.Rest[width:]
	return n
}

// Bool reads a truth value.
func (d *Decoder) Bool() bool { return d.Int() == 1 }

// Text reads a text.
func (d *Decoder) Text() string {
	n := d.Int()
	if n < 0 || n > int64(len(d.Rest)) {
		*d = Decoder{}
		return ""
	}
	s := string(d.Rest[:n])
	d.Rest = d.Rest[n:]
	return s
}
