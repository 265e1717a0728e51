package consumer

import (
	"strconv"
	"strings"
)

// frameMagic starts a frame: the fields of a message as one string, each name
// and each value a netstring ("5:hello,").
const frameMagic = "PARSEC1;"

func frame(f fields) string {
	var b strings.Builder
	b.Grow(len(frameMagic) + f.size() + 8*len(f))
	b.WriteString(frameMagic)
	var digits [20]byte
	for _, s := range f {
		b.Write(strconv.AppendInt(digits[:0], int64(len(s)), 10))
		b.WriteByte(':')
		b.WriteString(s)
		b.WriteByte(',')
	}
	return b.String()
}

// unframe returns nil unless all of value is one frame with at least one field.
func unframe(value string) fields {
	rest, ok := strings.CutPrefix(value, frameMagic)
	if !ok {
		return nil
	}
	f := make(fields, 0, 8)
	for rest != "" {
		digits, after, _ := strings.Cut(rest, ":")
		n, err := strconv.ParseUint(digits, 10, 31)
		if err != nil || int(n) >= len(after) || after[n] != ',' {
			return nil
		}
		f, rest = append(f, after[:n]), after[n+1:]
	}
	if len(f) == 0 || len(f)%2 != 0 {
		return nil
	}
	return f
}
