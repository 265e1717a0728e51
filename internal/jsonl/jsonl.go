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

// Lines yields the lines of r. An error, such as a line past maxBytes, ends them.
func Lines(r io.Reader, maxBytes int) iter.Seq2[Line, error] {
	return func(yield func(Line, error) bool) {
		scanner := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
		scanner.Buffer(make([]byte, min(64<<10, maxBytes)), maxBytes)
		searched := 0 // ScanLines alone would search a long line again after every read
		scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
			if !atEOF && bytes.IndexByte(data[searched:], '\n') < 0 {
				searched = len(data)
				return 0, nil, nil
			}
			searched = 0
			return bufio.ScanLines(data, atEOF)
		})
		number := 1
		for ; scanner.Scan(); number++ {
			// Files that were joined together keep their byte-order marks.
			text := bytes.Trim(scanner.Bytes(), " \t\r\ufeff")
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
