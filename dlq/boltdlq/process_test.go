//go:build linux || darwin

package boltdlq

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/parsec/parsec/dlq"
)

// childPath is set when a test has run itself again as a child process.
const childPath = "BOLTDLQ_TEST_CHILD_PATH"

func child(t *testing.T, path string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$", "-test.timeout=1m")
	cmd.Env = append(os.Environ(), childPath+"="+path, "GORACE=atexit_sleep_ms=0")
	return cmd
}

func TestSixteenProcessesOpenANewPath(t *testing.T) {
	if path := os.Getenv(childPath); path != "" {
		stdin := bufio.NewReader(os.Stdin)
		must(stdin.ReadByte())
		s, err := Open(t.Context(), path)
		fmt.Println(err)
		must(io.Copy(io.Discard, stdin))
		if err == nil {
			add(s, "w", records(1, 1))
		}
		return
	}
	path := newPath(t)
	cmds, stdins, stdouts := make([]*exec.Cmd, 16), make([]io.WriteCloser, 16), make([]io.Reader, 16)
	for i := range cmds {
		cmds[i] = child(t, path)
		stdins[i], stdouts[i] = must(cmds[i].StdinPipe()), must(cmds[i].StdoutPipe())
		check(cmds[i].Start())
	}
	for _, stdin := range stdins {
		must(stdin.Write([]byte{0}))
	}
	winners := 0
	for _, stdout := range stdouts {
		if line := must(bufio.NewReader(stdout).ReadString('\n')); line == "<nil>\n" {
			winners++
		} else if !strings.Contains(line, "another process") {
			t.Errorf("a loser said %q", line)
		}
	}
	for i, cmd := range cmds {
		check(errors.Join(stdins[i].Close(), cmd.Wait()))
	}
	if left := scanAll(open(t, path)); winners != 1 || len(left) != 1 {
		t.Errorf("%d winners left %d records", winners, len(left))
	}
}

func TestKillLosesNothingAcknowledged(t *testing.T) {
	if path := os.Getenv(childPath); path != "" {
		s := open(t, path)
		for writer := range 8 {
			go func() {
				for n := 0; ; n++ {
					data := fmt.Sprintf("%d/%d/%d/%s", os.Getpid(), writer, n, strings.Repeat("x", n%7*500))
					fmt.Println(add(s, "", []dlq.Record{{At: time.Unix(0, 0), Data: []byte(data)}})[0], data)
				}
			}()
		}
		select {}
	}
	path, acknowledged := newPath(t), map[string]string{}
	for _, lines := range []int{1, 30, 100, 300} {
		cmd := child(t, path)
		stdout := bufio.NewReader(must(cmd.StdoutPipe()))
		check(cmd.Start())
		n := 0
		for line, err := stdout.ReadString('\n'); err == nil; line, err = stdout.ReadString('\n') {
			id, data, _ := strings.Cut(strings.TrimSpace(line), " ")
			if acknowledged[id] != "" {
				t.Errorf("id %s was given twice", id)
			}
			acknowledged[id] = data
			if n++; n == lines {
				check(cmd.Process.Kill())
			}
		}
		if err := cmd.Wait(); n < lines {
			t.Fatalf("the child stopped by itself: %v", err)
		}
	}
	s := open(t, path)
	all := scanAll(s)
	for _, r := range all {
		if acknowledged[r.ID.String()] == string(r.Data) {
			delete(acknowledged, r.ID.String())
		}
	}
	if count := must(s.Stat(t.Context(), "s")).Sinks[0].Count; len(acknowledged) != 0 || count != int64(len(all)) {
		t.Errorf("%d records lost; %d found and %d counted", len(acknowledged), len(all), count)
	}
}

// inChild runs test in a process of its own, since a limit on file size binds a whole process.
func inChild(t *testing.T, test func(path string, limitFiles func(size uint64))) {
	path := os.Getenv(childPath)
	if path == "" {
		if out, err := child(t, newPath(t)).CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	var limit syscall.Rlimit
	check(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	defer func() { check(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit)) }()
	test(path, func(size uint64) {
		check(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: limit.Max}))
	})
}

func TestFullDiskDuringCreation(t *testing.T) {
	inChild(t, func(path string, limitFiles func(uint64)) {
		for _, size := range []uint64{0, 6000, 17_000} {
			limitFiles(size)
			if _, err := Open(t.Context(), path); !errors.Is(err, dlq.ErrOverflow) {
				t.Errorf("with %d bytes: %v", size, err)
			}
		}
		limitFiles(1 << 20)
		add(open(t, path), "w", records(1, 1))
	})
}

func TestFullDisk(t *testing.T) {
	for _, size := range []int{16, 300, 1500, 100_000} {
		t.Run(strconv.Itoa(size), func(t *testing.T) {
			inChild(t, func(path string, limitFiles func(uint64)) {
				limitFiles(1 << 20)
				fullDisk(t, path, size)
			})
		})
	}
}

// Automatic replay to a sink that is down leases each item and gives it a note, and frees nothing.
func TestLeasesAndNotesLeaveRoomToDiscard(t *testing.T) {
	for _, noteSize := range []int{0, 2000} {
		t.Run(strconv.Itoa(noteSize), func(t *testing.T) {
			inChild(t, func(path string, limitFiles func(uint64)) {
				limitFiles(2 << 20)
				s, holder := open(t, path), strings.Repeat("h", 26)
				ids := fill(t, s, 16)
				for batch := range slices.Chunk(ids, 200) {
					var noted, release []dlq.Change
					for _, g := range leaseIDs(s, holder, batch...) {
						noted = append(noted, dlq.Change{Lineage: g.ID, For: time.Hour, Note: make([]byte, noteSize)})
						release = append(release, dlq.Change{Lineage: g.ID, Release: true})
					}
					if _, err := s.Settle(t.Context(), dlq.SettleRequest{Sink: "s", Holder: holder, Changes: noted[:min(len(noted), 4)]}); !errors.Is(err, dlq.ErrOverflow) {
						check(err)
					}
					settle(s, holder, release...)
				}
				for batch := range slices.Chunk(ids, dlq.MaxBatch) {
					leaseIDs(s, holder, batch...)
					removeLineages(s, batch...)
				}
				if left := scanAll(s); len(left) > 0 {
					t.Errorf("%d records are left", len(left))
				}
			})
		})
	}
}

// fill adds records until not even one fits.
func fill(t *testing.T, s *Store, size int) (accepted []dlq.ID) {
	for n := 256; n > 0; {
		ids, err := s.Add(context.Background(), dlq.AddRequest{Sink: "s", Records: records(n, size)})
		accepted = append(accepted, ids...)
		if errors.Is(err, dlq.ErrOverflow) {
			n /= 4
		} else if err != nil {
			t.Fatal(err)
		}
	}
	return accepted
}

func fullDisk(t *testing.T, path string, size int) {
	s := open(t, path)
	ids := fill(t, s, size)
	if stats := must(s.Stat(t.Context(), "")); len(stats.Warnings) != 1 {
		t.Errorf("warnings are %q", stats.Warnings)
	}
	check(s.Close())
	s = open(t, path)
	if n := len(scanAll(s)); n == 0 || n != len(ids) {
		t.Fatalf("%d accepted, %d found", len(ids), n)
	}

	// Failed replays are recorded until they too run out of room.
	leaseIDs(s, "h", ids[0])
	failed := dlq.AddRequest{Sink: "s", Holder: "h", Records: records(max(1, 2000/size), size)}
	for i := range failed.Records {
		failed.Records[i].Lineage = ids[0]
	}
	_, err := s.Add(t.Context(), failed)
	check(err)
	for err == nil {
		_, err = s.Add(t.Context(), failed)
	}
	if !errors.Is(err, dlq.ErrOverflow) {
		t.Fatal(err)
	}
	settle(s, "h", dlq.Change{Lineage: ids[0], Release: true, Note: []byte("note")})

	// Everything can still be discarded, in the largest batches, which makes room.
	holder := strings.Repeat("h", 32)
	for grants := leaseOldest(s, holder); len(grants) > 0; grants = leaseOldest(s, holder) {
		var roots []dlq.ID
		for _, g := range grants {
			roots = append(roots, g.Root())
		}
		removeLineages(s, roots...)
	}
	if again := fill(t, s, size); len(again) < len(ids)*3/4 {
		t.Errorf("%d records fitted at first, and %d after discarding them", len(ids), len(again))
	}
}

func TestFileIsPrivate(t *testing.T) {
	created, adopted := newPath(t), newPath(t)
	check(errors.Join(os.WriteFile(adopted, nil, fileMode), os.Chmod(adopted, 0o644)))
	for _, path := range []string{created, adopted} {
		open(t, path)
		if mode := must(os.Stat(path)).Mode(); mode != 0o600 {
			t.Errorf("%s has mode %v", path, mode)
		}
	}
}

func TestFileChangedUnderAnOpenStore(t *testing.T) {
	path := newPath(t)
	s := open(t, path)
	add(s, "w", records(100, 300))
	check(os.Rename(path, path+".old"))
	if warnings := must(s.Stat(t.Context(), "")).Warnings; len(warnings) != 1 || !strings.Contains(warnings[0], "moved") {
		t.Errorf("warnings are %q", warnings)
	}
	check(os.Truncate(path+".old", int64(2*os.Getpagesize())))
	_, statErr := s.Stat(t.Context(), "")
	_, addErr := s.Add(t.Context(), dlq.AddRequest{Sink: "s", Records: records(1, 1)})
	for _, err := range []error{statErr, addErr} {
		if !errors.Is(err, dlq.ErrUnavailable) || !strings.Contains(err.Error(), "damaged") {
			t.Errorf("on a truncated file: %v", err)
		}
	}
}
