package manual_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/parsec/parsec/cmd/parsec/internal/config"
)

func oneLine(code string) string { return strings.Join(strings.Fields(code), " ") }

func TestTheREADMEsGoIsTheRunnableExample(t *testing.T) {
	for _, b := range blocks(t, "go", root+"/README.md") {
		if !strings.Contains(oneLine(read(root+"/example_test.go")), oneLine(b.text)) {
			t.Errorf("%s is not an excerpt of example_test.go", b)
		}
	}
}

// A Go sample is an excerpt of a file under examples, or else statements that
// type-check with the names in testdata/prelude.go.
func TestGoSamplesCompile(t *testing.T) {
	var examples strings.Builder
	for _, path := range must(filepath.Glob(root + "/examples/*/*.go")) {
		examples.WriteString(oneLine(read(path)))
	}
	source := read("testdata/prelude.go")
	for _, b := range blocks(t, "go", pages()...) {
		if !strings.Contains(examples.String(), oneLine(b.text)) {
			source += fmt.Sprintf("func _() error {\n//line %s\n%sreturn nil\n}\n", b, b.text)
		}
	}
	// The last line proves that the compiler got as far as checking types.
	source += "//line canary:1\nvar _ int = \"\"\n"
	path := filepath.Join(t.TempDir(), "samples.go")
	if err := os.WriteFile(path, []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	out, _ := exec.CommandContext(t.Context(), "go", "build", "-gcflags=-e", path).CombinedOutput()
	if !strings.Contains(string(out), "canary:1") {
		t.Fatalf("the samples were not type-checked:\n%s", out)
	}
	harmless := regexp.MustCompile(`^#|canary:1|declared and not used|no new variables`)
	for line := range strings.Lines(string(out)) {
		if !harmless.MatchString(line) {
			t.Error(line)
		}
	}
}

func TestConfigSamplesLoad(t *testing.T) {
	variable := func(name string) (string, bool) {
		switch {
		case strings.Contains(name, "URL"):
			return "https://example.com/hook", true
		case strings.Contains(name, "SECRET"):
			return "whsec_" + strings.Repeat("abcd", 8), true
		}
		return "value-of-the-variable-" + name, true
	}
	for _, b := range blocks(t, "yaml", pages()...) {
		if strings.HasPrefix(b.text, "scrape_configs:") { // Prometheus's own
			continue
		}
		if _, err := config.Parse("parsec.yaml", []byte(b.text), variable); err != nil {
			t.Errorf("%s: %v", b, err)
		}
	}
}

func TestJSONSamplesParse(t *testing.T) {
	for _, b := range blocks(t, "json", pages()...) {
		for decoder := json.NewDecoder(strings.NewReader(b.text)); decoder.More(); {
			if err := decoder.Decode(new(json.RawMessage)); err != nil {
				t.Fatalf("%s: %v", b, err)
			}
		}
	}
}
