// Package spool keeps records between the reading of an input and the writing of
// it, in bounded memory.
package spool

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"os"
	"slices"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/record"
)

// memoryBytes is how much a Spool holds before it needs a file.
const memoryBytes = 4 << 20

// Spool is a list of records, most of them in a private temporary file. The zero
// value is empty. It must be closed.
type Spool struct {
	file *os.File
	size int64 // of the file
	tail []byte
	next []byte
}

// Add appends the record that fields makes, with the Append functions of package record.
func (s *Spool) Add(fields func([]byte) []byte) error {
	s.next = record.Seal(fields(append(s.next[:0], record.Format)))
	if s.tail = record.AppendString(s.tail, s.next); len(s.tail) < memoryBytes {
		return nil
	}
	if s.file == nil {
		file, err := os.CreateTemp("", "parsec-copy-")
		if err != nil {
			return failed(err)
		}
		// Where an open file can be unlinked, not even a crash leaves credentials behind.
		s.file, _ = file, os.Remove(file.Name())
	}
	n, err := s.file.Write(s.tail)
	if s.size, s.tail = s.size+int64(n), s.tail[:0]; err != nil {
		return failed(err)
	}
	return nil
}

// All yields the records in order. An error ends them.
func (s *Spool) All() iter.Seq2[*record.Reader, error] {
	return func(yield func(*record.Reader, error) bool) {
		in := bufio.NewReaderSize(io.MultiReader(io.NewSectionReader(s.file, 0, s.size), bytes.NewReader(s.tail)), 256<<10)
		var data []byte
		var fields record.Reader
		for {
			size, err := binary.ReadUvarint(in)
			if errors.Is(err, io.EOF) {
				return
			} else if err == nil {
				data = slices.Grow(data[:0], int(size))[:size]
				_, err = io.ReadFull(in, data)
			}
			if fields = record.Open(data); err == nil && fields.Failed() {
				err = errors.New("a record is damaged")
			}
			if err != nil {
				yield(nil, failed(err))
				return
			}
			if !yield(&fields, nil) {
				return
			}
		}
	}
}

// Close removes the file.
func (s *Spool) Close() {
	if s.file != nil {
		_, _ = s.file.Close(), os.Remove(s.file.Name())
	}
	*s = Spool{}
}

func failed(err error) error {
	return errcode.Unavailable.Errorf("keeping the input in a temporary file: %w; set TMPDIR to a directory with room for it", err)
}
