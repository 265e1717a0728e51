package console

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// number writes n with its thousands set apart.
func number(n int64) string {
	if -1000 < n && n < 1000 {
		return strconv.FormatInt(n, 10)
	}
	return fmt.Sprintf("%s,%03d", number(n/1000), max(n%1000, -(n%1000)))
}

// count writes "1 item" or "2,000 items".
func count(n int64, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return number(n) + " " + many
}

func size(bytes int) string {
	unit, scale := "KiB", 1<<10
	if bytes < scale {
		return count(int64(bytes), "byte", "bytes")
	} else if bytes >= 1<<20 {
		unit, scale = "MiB", 1<<20
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", float64(bytes)/float64(scale)), ".0") + " " + unit
}

// age says how long ago t was.
func age(t time.Time) string { return span(time.Since(t)) }

// span writes a length of time, as coarsely as a person would.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%d s", max(d, 0)/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%d h %02d min", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%d days", d/day)
}

// elapsed is span, but finer under a minute.
func elapsed(d time.Duration) string {
	switch {
	case d < time.Millisecond:
		return "<1 ms"
	case d < time.Second:
		return fmt.Sprintf("%d ms", d/time.Millisecond)
	case d < time.Minute:
		return fmt.Sprintf("%.1f s", d.Seconds())
	}
	return span(d)
}

func seconds(s float64) string { return elapsed(time.Duration(s * float64(time.Second))) }

// due says how soon t is.
func due(t time.Time) string {
	if wait := time.Until(t); wait >= time.Second {
		return "in " + span(wait)
	}
	return "now"
}

func stamp(t time.Time) string { return t.UTC().Format(time.DateTime) }

// words turns a name such as circuit_open into words.
func words(name any) string { return strings.ReplaceAll(fmt.Sprint(name), "_", " ") }

// isText reports whether a browser shows s, and posts it back, with no more
// than its line ends changed.
func isText(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool {
		return unicode.IsControl(r) && r != '\n' && r != '\r' && r != '\t'
	})
}

// legible returns s or, if it is not text, s quoted with its odd bytes spelled out.
func legible(s string) string {
	if isText(s) {
		return s
	}
	return strconv.Quote(s)
}

// label shows a tenant, key or id. One with a line break or with space around it
// is quoted, or it would look the same as another.
func label(s string) string {
	if s = shorten(s, 300); s != strings.TrimSpace(s) || strings.ContainsAny(s, "\r\n\t") {
		return strconv.Quote(s)
	}
	return legible(s)
}

// brief is legible, cut to fit a row.
func brief(s string) string { return legible(shorten(s, 240)) }

// shorten cuts s to at most n characters and an ellipsis.
func shorten(s string, n int) string {
	for i := range s {
		if n--; n < 0 {
			return s[:i] + "…"
		}
	}
	return s
}
