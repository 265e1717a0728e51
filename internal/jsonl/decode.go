package jsonl

import (
	"io"
	"iter"

	"github.com/parsec/parsec/internal/work"
)

// Decoded is what became of one line.
type Decoded[T any] struct {
	Number int
	Value  T
	Err    error
}

// A batch of lines is decoded together.
const (
	batchLines = 1000
	batchBytes = 4 << 20
)

// Decode yields what decode makes of each line of r, in order. It calls decode on
// all processors, ahead of the loop, with text that it must not keep. An error of
// the input itself ends them, perhaps before some lines that were read.
func Decode[T any](r io.Reader, maxBytes int, decode func([]byte) (T, error)) iter.Seq2[Decoded[T], error] {
	return func(yield func(Decoded[T], error) bool) {
		for batch, err := range work.Ahead(decodeBatches(r, maxBytes, decode)) {
			for _, line := range batch {
				if !yield(line, nil) {
					return
				}
			}
			if err != nil {
				yield(Decoded[T]{}, err)
				return
			}
		}
	}
}

func decodeBatches[T any](r io.Reader, maxBytes int, decode func([]byte) (T, error)) iter.Seq2[[]Decoded[T], error] {
	return func(yield func([]Decoded[T], error) bool) {
		var lines []Line
		var texts []byte
		flush := func() bool {
			batch := make([]Decoded[T], len(lines))
			work.Each(len(batch), func(i int) {
				batch[i].Number = lines[i].Number
				batch[i].Value, batch[i].Err = decode(lines[i].Text)
			})
			clear(lines)
			lines, texts = lines[:0], texts[:0]
			return yield(batch, nil)
		}
		for line, err := range Lines(r, maxBytes) {
			if err != nil {
				yield(nil, err) // the last line in hand may have been cut by it
				return
			}
			full := len(lines)+1 == batchLines || len(texts)+len(line.Text) >= batchBytes
			if !full { // the last line of a batch, which may be huge, needs no copy
				texts = append(texts, line.Text...)
				line.Text = texts[len(texts)-len(line.Text):]
			}
			if lines = append(lines, line); full && !flush() {
				return
			}
		}
		flush()
	}
}
