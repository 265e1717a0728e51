package transfer

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/jsonl"
	"github.com/parsec/parsec/internal/record"
)

// line is one line of a backup: a marker, or else a message.
type line struct {
	hash   uint64
	marker *marker
	item   *dlq.Item
}

var (
	errNotBackup = errcode.InvalidArgument.Errorf(
		"this is not a backup, or it has been edited; decompress a compressed one first, and for an export use parsec dlq import")
	errCutShort = errcode.InvalidArgument.Errorf("the backup was cut short: its last line is missing or damaged; use a whole copy of it")
	errChanged  = errcode.InvalidArgument.Errorf("the backup is damaged or has been edited: its lines do not match its checksum; use another copy of it")
)

// parser checks that a backup is whole, as it hands its lines on.
type parser struct {
	maxBodyBytes int
	// parseItem is called concurrently.
	parseItem func([]byte) (*dlq.Item, error)
	// begin takes the backup's id, and visit each line between the first and the last.
	begin func(id string) error
	visit func(line) error
}

// Verify refuses what is not a whole backup. It is quick, since it decodes no message.
func Verify(ctx context.Context, r io.Reader, maxBodyBytes int) error {
	p := parser{
		maxBodyBytes: maxBodyBytes, parseItem: func([]byte) (*dlq.Item, error) { return &dlq.Item{}, nil },
		begin: func(string) error { return nil }, visit: func(line) error { return nil },
	}
	_, err := p.parse(ctx, r)
	return err
}

func (p *parser) parseLine(text []byte) (l line, err error) {
	if l.hash = hashLine(text); !bytes.HasPrefix(text, []byte(markerPrefix)) {
		l.item, err = p.parseItem(text)
		return l, err
	}
	l.marker = &marker{}
	if err := json.Unmarshal(text, l.marker); err != nil {
		return l, errcode.InvalidArgument.Errorf("the line is damaged: %s", record.Cut(err.Error(), 200))
	}
	return l, nil
}

func (p *parser) parse(ctx context.Context, r io.Reader) (Contents, error) {
	var end *marker
	var bad error // it is reported once another line shows that the file was not merely cut there
	sum, begun := newChecksum(), false
	for l, err := range jsonl.Decode(r, jsonl.MaxLineBytes(p.maxBodyBytes), p.parseLine) {
		m := l.Value.marker
		switch {
		case errors.Is(err, errcode.InvalidArgument) || ctx.Err() != nil || bad != nil:
			return Contents{}, cmp.Or(bad, ctx.Err(), err)
		case err != nil:
			return Contents{}, fmt.Errorf("reading the backup: %w", err)
		case !begun && m == nil:
			return Contents{}, errNotBackup
		case end != nil:
			return Contents{}, errcode.InvalidArgument.Errorf("line %d: text follows the end of the backup", l.Number)
		case l.Err != nil:
			bad = fmt.Errorf("line %d: %w", l.Number, l.Err)
		case !begun:
			if err := p.first(m); err != nil {
				return Contents{}, err
			}
			begun = true
		case m != nil && m.Kind == kindEnd:
			end = m
			continue
		default:
			if err := p.visit(l.Value); err != nil {
				return Contents{}, fmt.Errorf("line %d: %w", l.Number, err)
			}
		}
		sum.add(l.Value.hash)
	}
	switch {
	case !begun && bad == nil:
		return Contents{}, errcode.InvalidArgument.Errorf("the backup is empty, so it was cut short; use a whole copy of it")
	case end == nil:
		return Contents{}, errCutShort
	case end.Checksum != sum.String() || end.Contents == nil:
		return Contents{}, errChanged
	}
	return *end.Contents, nil
}

func (p *parser) first(m *marker) error {
	const maxIDBytes = 64
	switch {
	case m.Kind == kindBackup && m.Format > format:
		return errcode.InvalidArgument.Errorf("the backup has format %d, and this release reads up to %d; restore it with a newer one", m.Format, format)
	case m.Kind != kindBackup || m.Format < 1 || m.ID == "" || m.ID == migrationRun || len(m.ID) > maxIDBytes:
		return errNotBackup
	}
	return p.begin(m.ID)
}

// StartsAsBackup reports whether r begins as Backup begins a file.
func StartsAsBackup(r io.Reader) bool {
	const want = markerPrefix + `"` + kindBackup + `"`
	start := make([]byte, len(want))
	_, _ = io.ReadFull(r, start) // too little does not match
	return string(start) == want
}
