package manual_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/parsec/parsec/test/manual"
)

const root = manual.Checkout("../..")

func TestLinksLeadSomewhere(t *testing.T) {
	for _, page := range root.Pages(t) {
		prose := root.Prose(t, page)
		for _, link := range regexp.MustCompile(`\]\(([^):]+)\)`).FindAllStringSubmatch(prose, -1) {
			file, anchor, _ := strings.Cut(link[1], "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(filepath.Join(string(root), target)); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.Contains(anchors(root.Read(t, target)), anchor) {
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
	readme := root.Read(t, "README.md")
	for _, page := range root.Glob(t, "docs/*.md") {
		if link := "(docs/" + filepath.Base(page) + ")"; !strings.Contains(readme, link) {
			t.Errorf("the README has no link %s", link)
		}
	}
}
