package secret

import (
	"cmp"
	"slices"
	"strings"
)

const (
	// minLength spares values so short that masking them would shred ordinary text.
	minLength = 4
	// maxLayers is how many times over a secret may be escaped, as when a
	// gateway's JSON quotes the JSON of the server behind it.
	maxLayers = 3
)

// Scrub returns text with each of secrets masked, also where it is escaped for
// JSON, HTML or a URL.
func Scrub(text string, secrets []string) string { return scrubStart(text, len(text), secrets) }

// scrubStart returns the first n bytes of text, masked. It looks at all of
// text, so that the cut leaves no half of a secret.
func scrubStart(text string, n int, secrets []string) string {
	var sought []string
	for _, s := range secrets {
		if len(s) >= minLength && len(s) <= len(text) {
			sought = append(sought, s, strings.ReplaceAll(s, " ", "+")) // as a query spells it
		}
	}
	if len(sought) == 0 {
		return text[:n]
	}
	slices.Sort(sought)
	found := find(text, slices.Compact(sought), maxLayers)
	if len(found) == 0 {
		return text[:n]
	}
	slices.SortFunc(found, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var out strings.Builder
	done := 0
	for _, s := range found {
		if s.start >= done && s.start < n {
			out.WriteString(text[done:s.start])
			out.WriteString(Mask)
			done = s.end
		} else if s.start < done {
			done = max(done, s.end)
		}
	}
	out.WriteString(text[min(done, n):n])
	return out.String()
}

// span is a range of bytes in a text.
type span struct{ start, end int }

// find returns where text holds a secret, under up to that many layers of
// escapes. Encoders differ in what they escape and how, so it decodes the text
// rather than guess at the spellings of a secret.
func find(text string, secrets []string, layers int) []span {
	var found []span
	for _, s := range secrets {
		for from := 0; ; from += len(s) {
			i := strings.Index(text[from:], s)
			if i < 0 {
				break
			}
			from += i
			found = append(found, span{from, from + len(s)})
		}
	}
	if layers == 0 {
		return found
	}
	for _, e := range [...]escaping{{'\\', readBackslash}, {'&', readEntity}, {'%', readPercent}} {
		if decoded, shifts := e.decode(text); len(shifts) > 0 {
			for _, s := range find(decoded, secrets, layers-1) {
				found = append(found, span{shifts.original(s.start), shifts.original(s.end)})
			}
		}
	}
	return found
}
