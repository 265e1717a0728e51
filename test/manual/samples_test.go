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
)

func oneLine(code string) string { return strings.Join(strings.Fields(code), " ") }

func TestTheREADMEsGoIsTheRunnableExample(t *testing.T) {
	for _, b := range root.Samples(t, "go", "README.md") {
		if !strings.Contains(oneLine(root.Read(t, "example_test.go")), oneLine(b.Text)) {
			t.Errorf("%s is not an excerpt of example_test.go", b)
		}
	}
}

// A Go sample is an excerpt of a file under examples, or else statements that
// type-check with the names in testdata/prelude.go.
func TestGoSamplesCompile(t *testing.T) {
	var examples strings.Builder
	for _, path := range root.Glob(t, "examples/*/*.go") {
		examples.WriteString(oneLine(root.Read(t, path)))
	}
	source := root.Read(t, "test/manual/testdata/prelude.go")
	for _, b := range root.Samples(t, "go", root.Pages(t)...) {
		if !strings.Contains(examples.String(), oneLine(b.Text)) {
			source += fmt.Sprintf("func _() error {\n//line %s\n%sreturn nil\n}\n", b, b.Text)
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

func TestJSONSamplesParse(t *testing.T) {
	for _, b := range root.Samples(t, "json", root.Pages(t)...) {
		for decoder := json.NewDecoder(strings.NewReader(b.Text)); decoder.More(); {
			if err := decoder.Decode(new(json.RawMessage)); err != nil {
				t.Fatalf("%s: %v", b, err)
			}
		}
	}
}
