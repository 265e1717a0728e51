//go:build linux || darwin

package boltdlq

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	bolt "go.etcd.io/bbolt"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/outbox"
)

// halfRemoved makes a closed file in which body 1 was removed, and returns its records and rows.
func halfRemoved(t *testing.T, path string, size int) ([]dlq.Record, []outbox.Row) {
	s, secret := open(t, path), records(200, 0)
	o := openOutbox(t, s)
	for i := range secret {
		secret[i].Data = body(1, i*20)
	}
	check(putRows(o, 100, body(1, 500)))
	removedIDs, removedRows := add(s, "", secret), scanRows(o)
	ids := add(s, "w", append(records(100, size), records(100, 10)...))
	leaseIDs(s, "h", ids[0])
	settle(s, "h", dlq.Change{Lineage: ids[0], Release: true, Note: []byte("note")})
	check(errors.Join(putRows(o, 5, body(2, 5000)), putRows(o, 5, nil), changeRows(o, removedRows, outbox.Change{Action: outbox.Remove})))
	removeLineages(s, removedIDs...)
	defer func() { check(errors.Join(o.Close(), s.Close())) }()
	return scanAll(s), scanRows(o)
}

func wantContent(t *testing.T, path string, records []dlq.Record, rows []outbox.Row) {
	t.Helper()
	s := open(t, path, MustExist())
	o := openOutbox(t, s)
	if !reflect.DeepEqual(scanAll(s), records) || !reflect.DeepEqual(scanRows(o), rows) {
		t.Errorf("the content changed: %d of %d records, %d of %d rows", len(scanAll(s)), len(records), len(scanRows(o)), len(rows))
	}
	check(errors.Join(o.Close(), s.Close()))
}

func TestCompact(t *testing.T) {
	path, link := newPath(t), newPath(t)
	records, rows := halfRemoved(t, path, 3000)
	check(errors.Join(os.Chmod(path, 0o640), os.Symlink(path, link)))
	if os.Getuid() == 0 {
		check(os.Chown(path, 1234, 5678))
	}
	before := must(os.Stat(path))
	if !bytes.Contains(must(os.ReadFile(path)), body(1, 0)) {
		t.Fatal("the removed bodies had left the file already")
	}
	sizes := must(CompactURL(t.Context(), "bolt:"+link+"?capacity=5"))
	after := must(os.Stat(path))
	if sizes != (Sizes{before.Size(), after.Size()}) || sizes.After > sizes.Before/2 || bytes.Contains(must(os.ReadFile(path)), body(1, 0)) {
		t.Errorf("the sizes are %+v, or a removed body is still there", sizes)
	}
	was, is := before.Sys().(*syscall.Stat_t), after.Sys().(*syscall.Stat_t)
	if after.Mode() != 0o640 || is.Uid != was.Uid || is.Gid != was.Gid {
		t.Errorf("the mode is %v, and the owner %d:%d", after.Mode(), is.Uid, is.Gid)
	}
	wantContent(t, link, records, rows)
}

func TestCompactRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		held, junk := newPath(t), newPath(t)
		open(t, held)
		check(os.WriteFile(junk, []byte("junk"), fileMode))
		for path, says := range map[string]string{held: "stop that process", junk: "not a Parsec store", newPath(t): "check the path"} {
			if _, err := Compact(t.Context(), path); err == nil || !strings.Contains(err.Error(), says) {
				t.Errorf("got %v, want %q", err, says)
			}
		}
	})
}

func TestCompactOnAFullDisk(t *testing.T) {
	inChild(t, func(path string, limitFiles func(uint64)) {
		records, rows := halfRemoved(t, path, 3000)
		limitFiles(100_000)
		if _, err := Compact(t.Context(), path); !errors.Is(err, dlq.ErrOverflow) || len(must(os.ReadDir(filepath.Dir(path)))) != 1 {
			t.Errorf("got %v, or a file was left", err)
		}
		limitFiles(1 << 30)
		wantContent(t, path, records, rows)
	})
}

func TestOldFileIsUselessToAProcessThatWaitedForIt(t *testing.T) {
	path := newPath(t)
	halfRemoved(t, path, 10)
	waiting := must(os.OpenFile(path, os.O_RDWR, 0))
	must(Compact(t.Context(), path))
	if db, err := bolt.Open(path, fileMode, &bolt.Options{OpenFile: func(string, int, os.FileMode) (*os.File, error) { return waiting, nil }}); err == nil {
		t.Error("the old file could be opened for writing", db.Close())
	}
}

func TestKilledCompactLeavesAWholeStore(t *testing.T) {
	if path := os.Getenv(childPath); path != "" {
		for {
			must(Compact(t.Context(), path))
		}
	}
	path := newPath(t)
	records, rows := halfRemoved(t, path, 20_000)
	temp := filepath.Join(filepath.Dir(path), ".parsec-compact-dlq.db")
	for _, reached := range []func(size int64, replaced bool) bool{
		func(size int64, _ bool) bool { return size > 0 },
		func(size int64, _ bool) bool { return size > 1<<20 },
		func(_ int64, replaced bool) bool { return replaced },
	} {
		old, cmd, exited := must(os.Open(path)), child(t, path), make(chan error, 1)
		check(cmd.Start())
		go func() { exited <- cmd.Wait() }()
		for size := int64(0); len(exited) == 0 && !reached(size, isReplaced(old, path)); {
			if info, err := os.Stat(temp); err == nil {
				size = info.Size()
			}
		}
		check(errors.Join(cmd.Process.Kill(), old.Close()))
		if err := <-exited; cmd.ProcessState.Exited() {
			t.Fatalf("the child stopped by itself: %v", err)
		}
		wantContent(t, path, records, rows)
	}
	if must(Compact(t.Context(), path)); len(must(os.ReadDir(filepath.Dir(path)))) != 1 {
		t.Error("a killed run's file was left")
	}
}
