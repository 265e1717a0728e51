package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/rivo/uniseg"
)

// table lines cells up in columns, and escapes each. Rows that follow one another
// share their columns, and the first of them is the heading.
type table struct {
	out io.Writer
	// width is the terminal's, or zero for no limit.
	width int
	rows  [][]cell
	// fields is set if the rows are names and values, which are never cut.
	fields bool
}

type cell struct {
	text     string
	width    int
	cuttable bool
	optional bool
}

// optional is the heading of a column that is left out of a narrow terminal, the rightmost first.
type optional string

// excerpt is a cell that shows the start of a text, and less of it in a narrow terminal.
func excerpt(text string, most int) cell { return cell{text: shorten(text, most), cuttable: true} }

const (
	columnGap = 2
	emptyCell = "-"
	// Optional columns go before an excerpt is cut below readableWidth, and it is never cut below leastWidth.
	readableWidth = 22
	leastWidth    = 10
)

func newCell(value any) (c cell) {
	switch v := value.(type) {
	case cell:
		c = v
	case optional:
		c = cell{text: string(v), optional: true}
	case time.Time:
		c.text = formatTime(v)
	default:
		c.text = fmt.Sprint(v)
	}
	c.text = cmp.Or(oneLine(c.text), emptyCell)
	c.width = uniseg.StringWidth(c.text)
	return c
}

func (t *table) row(values ...any) { t.add(false, values) }

// field writes a name and its value, unless that is empty.
func (t *table) field(name string, value any) {
	if at, ok := value.(time.Time); ok {
		value = formatTime(at)
	}
	if fmt.Sprint(value) != "" {
		t.add(true, []any{name + ":", value})
	}
}

func (t *table) add(fields bool, values []any) {
	if len(t.rows) > 0 && (fields != t.fields || len(values) != len(t.rows[0])) {
		t.flush()
	}
	cells := make([]cell, len(values))
	for i, value := range values {
		cells[i] = newCell(value)
	}
	t.rows, t.fields = append(t.rows, cells), fields
}

// text writes lines that belong to no column.
func (t *table) text(format string, args ...any) {
	t.flush()
	text := strings.NewReplacer("\r\n", "\n", "\t", "    ").Replace(fmt.Sprintf(format, args...))
	fmt.Fprintln(t.out, escape(text))
}

// column is how the cells at one index of the rows are shown.
type column struct {
	index, width              int
	cuttable, optional, empty bool
}

// flush writes the rows that have been added.
func (t *table) flush() {
	rows := t.rows
	if t.rows = nil; len(rows) == 0 {
		return
	}
	columns := columnsOf(rows)
	if t.width > 0 && !t.fields && len(rows) > 1 {
		if columns = fit(columns, t.width); columns == nil {
			t.writeAsFields(rows)
			return
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for _, c := range columns {
			text, width := row[c.index].cut(c.width)
			line.WriteString(text + strings.Repeat(" ", c.width-width+columnGap))
		}
		fmt.Fprintln(t.out, strings.TrimRight(line.String(), " "))
	}
}

// writeAsFields is for a terminal that is too narrow for any columns.
func (t *table) writeAsFields(rows [][]cell) {
	for n, row := range rows[1:] {
		if n > 0 {
			t.text("")
		}
		for i, c := range row {
			if c.text != emptyCell {
				t.field(rows[0][i].text, c.text)
			}
		}
	}
	t.flush()
}

func columnsOf(rows [][]cell) []column {
	columns := make([]column, len(rows[0]))
	for i, heading := range rows[0] {
		c := column{index: i, width: heading.width, optional: heading.optional, empty: true}
		for _, row := range rows[1:] {
			c.width, c.cuttable, c.empty = max(c.width, row[i].width), c.cuttable || row[i].cuttable, c.empty && row[i].text == emptyCell
		}
		columns[i] = c
	}
	return columns
}

// fit narrows columns to a width, or returns nil if it cannot.
func fit(columns []column, width int) []column {
	needed := func(excerpts int) int {
		total := -columnGap
		for _, c := range columns {
			if c.cuttable {
				c.width = min(c.width, excerpts)
			}
			total += c.width + columnGap
		}
		return total
	}
	if needed(width) > width {
		columns = slices.DeleteFunc(columns, func(c column) bool { return c.empty })
	}
	for i := len(columns) - 1; i >= 0 && needed(readableWidth) > width; i-- {
		if columns[i].optional {
			columns = slices.Delete(columns, i, i+1)
		}
	}
	excerpts := width
	for needed(excerpts) > width {
		if excerpts--; excerpts < leastWidth {
			return nil
		}
	}
	for i, c := range columns {
		if c.cuttable {
			columns[i].width = min(c.width, excerpts)
		}
	}
	return columns
}

// cut returns as much of the cell as fits a width, and the width that it takes.
func (c cell) cut(width int) (text string, taken int) {
	if c.width <= width {
		return c.text, c.width
	}
	end := 0
	for chars := uniseg.NewGraphemes(c.text); chars.Next() && taken+chars.Width() < width; taken += chars.Width() {
		_, end = chars.Positions()
	}
	return c.text[:end] + "…", taken + 1
}
