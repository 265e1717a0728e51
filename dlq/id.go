package dlq

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/parsec/parsec/internal/errcode"
)

// ID names a record, as "<unix ms>-<n>". Neither part is negative, and the zero
// ID names nothing.
type ID struct {
	MS int64 // about when the record was written
	N  int64
}

// ParseID reads an ID as String writes it.
func ParseID(s string) (ID, error) {
	left, right, _ := strings.Cut(s, "-")
	ms, errMS := strconv.ParseUint(left, 10, 63)
	n, errN := strconv.ParseUint(right, 10, 63)
	if errMS != nil || errN != nil {
		return ID{}, errcode.InvalidArgument.Errorf("%.64q is not an item id; one looks like 1767225600123-0", strings.Clone(s)) // keeps s off the heap
	}
	return ID{MS: int64(ms), N: int64(n)}, nil
}

func (id ID) String() string {
	var buf [40]byte
	return string(id.appendText(buf[:0]))
}

func (id ID) appendText(b []byte) []byte {
	return strconv.AppendInt(append(strconv.AppendInt(b, id.MS, 10), '-'), id.N, 10)
}

// IsZero reports whether id is the zero ID.
func (id ID) IsZero() bool { return id == ID{} }

// Compare returns -1, 0 or 1 as id is older than, equal to or newer than other.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(id.MS, other.MS), cmp.Compare(id.N, other.N))
}

// Next returns an ID above id, at the given time unless the clock has stepped back.
func (id ID) Next(unixMS int64) ID {
	if unixMS > id.MS {
		return ID{MS: unixMS}
	}
	return ID{MS: id.MS, N: id.N + 1}
}

// text is String, but empty for the zero ID.
func (id ID) text() string {
	if id.IsZero() {
		return ""
	}
	return id.String()
}
