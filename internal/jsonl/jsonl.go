// Package jsonl splits a JSON Lines file, as people really save one, into its lines.
package jsonl

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"iter"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/parsec/parsec/internal/errcode"
)

// Line is one line that is not blank. Text is valid until the next one is read.
type Line struct {
	Number int
	Text   []byte
}

// MaxLineBytes returns the longest line that an item can need, given the limit on its body.
func MaxLineBytes(maxBodyBytes int) int {
	const (
		escaped = len(`\u0000`)
		rest    = 1 << 20 // headers, recipient, errors and history
	)
	return escaped * (maxBodyBytes + rest)
}

// Lines yields the lines of r. An error, such as a line past maxBytes, ends them.
func Lines(r io.Reader, maxBytes int) iter.Seq2[Line, error] {
	return func(yield func(Line, error) bool) {
		scanner := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
		scanner.Buffer(make([]byte, min(64<<10, maxBytes)), maxBytes)
		scanner.Split(new(splitter).split)
		number := 1
		for ; scanner.Scan(); number++ {
			// Files that were joined together keep their byte-order marks.
			text := bytes.Trim(scanner.Bytes(), " \t\ufeff")
			if len(text) > 0 && !yield(Line{number, text}, nil) {
				return
			}
		}
		err := scanner.Err()
		if errors.Is(err, bufio.ErrTooLong) {
			err = errcode.InvalidArgument.Errorf("line %d is longer than the limit of %d bytes", number, maxBytes)
		}
		if err != nil {
			yield(Line{Number: number}, err)
		}
	}
}

// splitter ends a line at LF, CRLF or CR, and looks at each byte once.
type splitter struct {
	searched int  // how much of the line in hand is known to hold no end
	afterCR  bool // the last line ended at a CR, and did not wait for an LF
}

func (s *splitter) split(data []byte, atEOF bool) (advance int, line []byte, _ error) {
	start := 0
	if s.afterCR && bytes.HasPrefix(data, []byte("\n")) {
		start = 1
	}
	from := max(start, s.searched)
	if i := bytes.IndexAny(data[from:], "\r\n"); i >= 0 {
		end := from + i
		*s = splitter{afterCR: data[end] == '\r'}
		return end + 1, data[start:end], nil
	}
	if atEOF && len(data) > start {
		*s = splitter{}
		return len(data), data[start:], nil
	}
	s.searched = len(data)
	return 0, nil, nil
}
