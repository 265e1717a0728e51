// Package manual reads the README and the pages under docs, and tests their
// links and samples. The tests that need the binary's own commands or config
// parser are in cmd/parsec/internal/manual.
package manual

import (
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
)

// Checkout is the path to the repository's root, from a test's directory.
type Checkout string

// Glob returns the files that match. Like every path here, they are relative to the root.
func (c Checkout) Glob(t *testing.T, pattern string) []string {
	t.Helper()
	paths, err := fs.Glob(os.DirFS(string(c)), pattern)
	if len(paths) == 0 {
		t.Fatalf("no file matches %s: %v", pattern, err)
	}
	return paths
}

// Pages returns the README and every page.
func (c Checkout) Pages(t *testing.T) []string { return append(c.Glob(t, "docs/*.md"), "README.md") }

// Read returns a file's text.
func (c Checkout) Read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(string(c) + "/" + path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// Sample is a fenced block. Its text starts on the given line of its page.
type Sample struct {
	Page string
	Line int
	Text string
}

func (s Sample) String() string { return fmt.Sprintf("%s:%d", s.Page, s.Line) }

func fence() *regexp.Regexp { return regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$") }

// Prose returns a page without its samples.
func (c Checkout) Prose(t *testing.T, page string) string {
	return fence().ReplaceAllString(c.Read(t, page), "")
}

// Samples returns the pages' samples in a language, and fails the test if there is none.
func (c Checkout) Samples(t *testing.T, language string, pages ...string) (found []Sample) {
	t.Helper()
	for _, page := range pages {
		text := c.Read(t, page)
		for _, at := range fence().FindAllStringSubmatchIndex(text, -1) {
			if text[at[2]:at[3]] == language {
				found = append(found, Sample{page, 1 + strings.Count(text[:at[4]], "\n"), text[at[4]:at[5]]})
			}
		}
	}
	if len(found) == 0 {
		t.Fatalf("no %s samples were found", language)
	}
	return found
}
