package manual_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const root = "../../../.."

func pages() []string {
	return append(must(filepath.Glob(root+"/docs/*.md")), root+"/README.md")
}

func read(path string) string { return string(must(os.ReadFile(path))) }

// block is a fenced sample. Its text starts on the given line of its page.
type block struct {
	page string
	line int
	text string
}

func (b block) String() string {
	return fmt.Sprintf("%s:%d", strings.TrimPrefix(b.page, root+"/"), b.line)
}

var fence = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")

func blocks(t *testing.T, language string, paths ...string) (found []block) {
	t.Helper()
	for _, path := range paths {
		text := read(path)
		for _, at := range fence.FindAllStringSubmatchIndex(text, -1) {
			if text[at[2]:at[3]] == language {
				found = append(found, block{path, 1 + strings.Count(text[:at[4]], "\n"), text[at[4]:at[5]]})
			}
		}
	}
	if len(found) == 0 {
		t.Fatalf("no %s samples were found", language)
	}
	return found
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, page := range pages() {
		prose := fence.ReplaceAllString(read(page), "")
		for _, link := range regexp.MustCompile(`\]\(([^):]+)\)`).FindAllStringSubmatch(prose, -1) {
			file, anchor, _ := strings.Cut(link[1], "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.Contains(anchors(read(target)), anchor) {
				t.Errorf("%s: %s has no such heading", page, link[1])
			}
		}
	}
}

func anchors(text string) (found []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(text, -1) {
		plain := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		found = append(found, strings.ReplaceAll(plain, " ", "-"))
	}
	return found
}

func TestTheREADMEListsEveryPage(t *testing.T) {
	readme := read(root + "/README.md")
	for _, page := range must(filepath.Glob(root + "/docs/*.md")) {
		if link := "(docs/" + filepath.Base(page) + ")"; !strings.Contains(readme, link) {
			t.Errorf("the README has no link %s", link)
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
