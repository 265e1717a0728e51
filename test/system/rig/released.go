package rig

import (
	"os/exec"
	"path/filepath"
)

// releasedCommit is the release that users upgrade from. Its stores have format 1.
const releasedCommit = "a4fadbc32740799ae6d33de433e944493d7e78f4"

// BuildReleased compiles the released parsec from the checkout's history, and returns the binary's path.
func BuildReleased(tb TB) string {
	dir := tb.TempDir()
	archive, binary := filepath.Join(dir, "source.tar"), filepath.Join(dir, "parsec")
	if output, err := exec.CommandContext(tb.Context(), "git", "-C", root(tb), "archive", "--output", archive, releasedCommit).CombinedOutput(); err != nil {
		tb.Fatalf("git archive: %v\n%sThe upgrade needs a clone that has commit %s; in a shallow one, run git fetch --unshallow", err, output, releasedCommit)
	}
	if output, err := exec.CommandContext(tb.Context(), "tar", "-xf", archive, "-C", dir).CombinedOutput(); err != nil {
		tb.Fatalf("tar: %v\n%s", err, output)
	}
	// Without -trimpath, each run's new directory would miss the build cache.
	goTool(tb, "build", "-C", dir, "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, "./cmd/parsec")
	return binary
}
