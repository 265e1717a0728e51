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
	clause := regexp.MustCompile(`(?m)^package \w+`)
	changed := map[string]string{filepath.Join(root(tb), clockPackage, "clock.go"): steppedClock}
	const ownFiles = `{{if and .Module .Module.Main}}{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`
	for line := range strings.Lines(goTool(tb, "list", "-deps", "-f", ownFiles, module+"/cmd/parsec")) {
		path := strings.TrimSpace(line)
		if source := read(tb, path); reading.MatchString(source) {
			end := clause.FindStringIndex(source)[1]
			changed[path] = source[:end] + "; import " + strconv.Quote(module+"/"+clockPackage) +
				reading.ReplaceAllString(source[end:], "steppedclock.$1") + "\nvar _, _ = time.Second, steppedclock.Now\n"
		}
	}
	if len(changed) == 1 {
		tb.Fatalf("no source file matches %s, so the clock cannot be stepped: update BuildStepping", reading)
	}
	return build(tb, changed)
}

// BuildMutant compiles a parsec whose Enqueue acknowledges a message a second before it writes it.
func BuildMutant(tb TB) string {
	const write = `p.engine.Put(ctx, rows)`
	path := filepath.Join(root(tb), "enqueue.go")
	source := read(tb, path)
	if n := strings.Count(source, write); n != 1 {
		tb.Fatalf("%s has %d of %q, and the mutant needs one: update BuildMutant", path, n, write)
	}
	return build(tb, map[string]string{path: strings.Replace(source, write, `func() ([]outbox.PutResult, error) {
		ctx := context.WithoutCancel(ctx)
		time.AfterFunc(time.Second, func() { _, _ = `+write+` })
		return make([]outbox.PutResult, len(rows)), nil
	}()`, 1)})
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
