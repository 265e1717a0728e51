package rig

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// Flaw says what a mutant does wrong.
type Flaw string

// The flaws.
const (
	AcknowledgesEarly Flaw = "acknowledges before it writes"
	StoresResultsLate Flaw = "stores its results late"
	IgnoresKeys       Flaw = "ignores order keys"
	HoldsNoKeys       Flaw = "holds no key behind a dead letter"
	CancelsNothing    Flaw = "sends after a cancel"
)

// FlawVariable names the environment variable that picks the one flaw of a BuildMutant process.
const FlawVariable = "MUTANT_FLAW"

// Lateness is how long a flaw puts off a write.
const Lateness = 1500 * time.Millisecond

var mutantSource = `package mutant

import (
	"context"
	"os"
	"time"
)

func Is(flaw string) bool { return os.Getenv("` + FlawVariable + `") == flaw }

// Pick returns wrong in place of right.
func Pick[T any](flaw string, right, wrong T) T {
	if Is(flaw) {
		return wrong
	}
	return right
}

// Late reports success at once, and makes the write later.
func Late[T any](flaw string, ctx context.Context, n int, success T, write func(context.Context) ([]T, error)) ([]T, error) {
	if !Is(flaw) {
		return write(ctx)
	}
	time.AfterFunc(` + strconv.FormatInt(int64(Lateness), 10) + `, func() { _, _ = write(context.WithoutCancel(ctx)) })
	results := make([]T, n)
	for i := range results {
		results[i] = success
	}
	return results, nil
}
`

// patch replaces an anchor, which must be in a package's code just once. In the
// replacement, FLAW stands for the flaw and ANCHOR for the anchor.
type patch struct {
	flaw                     Flaw
	dir, anchor, replacement string
}

func patches() []patch {
	return []patch{
		{
			AcknowledgesEarly, ".", `p.engine.Put(ctx, rows)`,
			`mutant.Late(FLAW, ctx, len(rows), outbox.PutResult{}, func(ctx context.Context) ([]outbox.PutResult, error) { return ANCHOR })`,
		},
		{
			StoresResultsLate, "internal/delivery", `s.e.Outbox.Settle(ctx, req)`,
			// The sender uses a request's memory again, so the late write needs a copy.
			`func(req outbox.SettleRequest) ([]outbox.ChangeResult, error) {
				req = mutant.Pick(FLAW, req, outbox.SettleRequest{Sink: req.Sink, Now: req.Now, Changes: append([]outbox.Change(nil), req.Changes...)})
				write := func(ctx context.Context) ([]outbox.ChangeResult, error) { return ANCHOR }
				return mutant.Late(FLAW, ctx, len(req.Changes), outbox.ChangeResult{Found: true}, write)
			}(req)`,
		},
		{IgnoresKeys, ".", `p.engine.DropRepeats(&row, m.ID)`, `ANCHOR; row.OrderKey = mutant.Pick(FLAW, row.OrderKey, "")`},
		{HoldsNoKeys, ".", `own.OnDeadLetter != Continue`, `mutant.Pick(FLAW, ANCHOR, false)`},
		{CancelsNothing, "internal/operator", `changeOf(row, outbox.Remove)`, `mutant.Pick(FLAW, ANCHOR, changeOf(row, outbox.Annotate))`},
	}
}

// BuildMutant compiles a parsec that has whichever flaw FlawVariable names.
func BuildMutant(tb TB) string {
	const mutantPackage = "internal/mutant"
	dir, patched := root(tb), map[string]string{}
	for _, p := range patches() {
		path := p.find(tb, filepath.Join(dir, p.dir))
		if patched[path] == "" {
			patched[path] = withImport(read(tb, path), mutantPackage)
		}
		replacement := strings.NewReplacer("FLAW", `"`+string(p.flaw)+`"`, "ANCHOR", p.anchor).Replace(p.replacement)
		patched[path] = strings.Replace(patched[path], p.anchor, replacement, 1)
	}
	patched[filepath.Join(dir, mutantPackage, "mutant.go")] = mutantSource
	return build(tb, patched)
}

// find returns the file that has the anchor.
func (p patch) find(tb TB, dir string) (found string) {
	files, err := os.ReadDir(dir)
	Must(tb, err)
	count := 0
	for _, file := range files {
		if path := filepath.Join(dir, file.Name()); strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			if n := strings.Count(read(tb, path), p.anchor); n > 0 {
				found, count = path, count+n
			}
		}
	}
	if count != 1 {
		tb.Fatalf("%s has %d of %q, and the mutant that %s needs one: update its patch in the rig", dir, count, p.anchor, p.flaw)
	}
	return found
}
