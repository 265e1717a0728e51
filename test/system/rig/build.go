package rig

import (
	_ "embed"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

const module = "github.com/parsec/parsec"

// ClockVariable names the file that holds how many seconds the wall clock of a
// BuildStepping binary is behind.
const ClockVariable = "STEPPED_CLOCK_FILE"

//go:embed steppedclock.go.txt
var steppedClock string

// Build compiles parsec as it ships, and returns the binary's path.
func Build(tb TB) string { return build(tb, nil) }

// BuildStepping compiles a parsec whose own code reads a wall clock that can be set back.
func BuildStepping(tb TB) string {
	const clockPackage = "internal/steppedclock"
	reading := regexp.MustCompile(`\btime\.(Now|Since|Until)\b`)
	changed := map[string]string{filepath.Join(root(tb), clockPackage, "clock.go"): steppedClock}
	const ownFiles = `{{if and .Module .Module.Main}}{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`
	for line := range strings.Lines(goTool(tb, "list", "-deps", "-f", ownFiles, module+"/cmd/parsec")) {
		path := strings.TrimSpace(line)
		if source := read(tb, path); reading.MatchString(source) {
			changed[path] = withImport(reading.ReplaceAllString(source, "steppedclock.$1"), clockPackage) + "\nvar _, _ = time.Second, steppedclock.Now\n"
		}
	}
	if len(changed) == 1 {
		tb.Fatalf("no source file matches %s, so the clock cannot be stepped: update BuildStepping", reading)
	}
	return build(tb, changed)
}

// withImport adds an import of one of the module's packages, and keeps the source's line numbers.
func withImport(source, path string) string {
	end := regexp.MustCompile(`(?m)^package \w+`).FindStringIndex(source)[1]
	return source[:end] + "; import " + strconv.Quote(module+"/"+path) + source[end:]
}

// build lays changed sources, by path, over the checkout, which it leaves as it is.
func build(tb TB, changed map[string]string) string {
	dir := tb.TempDir()
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for path, source := range changed {
		overlay.Replace[path] = filepath.Join(dir, strconv.Itoa(len(overlay.Replace))+".go")
		Must(tb, os.WriteFile(overlay.Replace[path], []byte(source), 0o600))
	}
	text, err := json.Marshal(overlay)
	Must(tb, err)
	overlayFile, binary := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "parsec")
	Must(tb, os.WriteFile(overlayFile, text, 0o600))
	goTool(tb, "build", "-overlay", overlayFile, "-buildvcs=false", "-ldflags=-s -w", "-o", binary, module+"/cmd/parsec")
	return binary
}

func root(tb TB) string { return strings.TrimSpace(goTool(tb, "list", "-m", "-f", "{{.Dir}}", module)) }

func read(tb TB, path string) string {
	source, err := os.ReadFile(path)
	Must(tb, err)
	return string(source)
}

func goTool(tb TB, args ...string) string {
	var complaint strings.Builder
	cmd := exec.CommandContext(tb.Context(), "go", args...)
	cmd.Stderr = &complaint
	output, err := cmd.Output()
	if err != nil {
		tb.Fatalf("go %s: %v\n%s", args[0], err, &complaint)
	}
	return string(output)
}
