package boltdlq

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/kv"
)

// edit changes a file as another program would.
func edit(path string, change func(*bolt.Tx) error) {
	db := must(bolt.Open(path, fileMode, &bolt.Options{NoFreelistSync: true}))
	check(errors.Join(db.Update(change), db.Close()))
}

func TestRefusedFilesAreUntouched(t *testing.T) {
	good := newPath(t)
	s := open(t, good)
	add(s, "w", records(200, 300))
	check(s.Close())
	image, page := must(os.ReadFile(good)), os.Getpagesize()
	write := func(content []byte) func(string) {
		return func(path string) { check(os.WriteFile(path, content, fileMode)) }
	}
	wipe := func(path string, pageType string) {
		db := must(bolt.Open(path, fileMode, &bolt.Options{NoFreelistSync: true}))
		content := must(os.ReadFile(path))
		check(db.View(func(tx *bolt.Tx) error {
			for id := 2; id < int(tx.Size())/page; id++ {
				if must(tx.Page(id)).Type == pageType {
					clear(content[id*page : (id+1)*page])
				}
			}
			return nil
		}))
		check(db.Close())
		write(content)(path)
	}
	for name, c := range map[string]struct {
		make func(path string)
		says string
	}{
		"text":         {write([]byte("listen: 127.0.0.1:8000\n")), "not a Parsec store"},
		"junk":         {write(bytes.Repeat([]byte("junk"), 50_000)), "not a Parsec store"},
		"zeros":        {write(make([]byte, 4*page)), "not a Parsec store"},
		"one page":     {write(image[:page]), "not a Parsec store"},
		"truncated":    {write(image[:8*page]), "cut short"},
		"headers only": {write(append(image[:2*page:2*page], make([]byte, len(image))...)), "damaged"},
		"freelist":     {func(path string) { write(image)(path); wipe(path, "freelist") }, "damaged"},
		"branch, after a crash": {func(path string) {
			write(image)(path)
			edit(path, func(tx *bolt.Tx) error { return tx.Bucket([]byte(metaBucket)).Put([]byte(stateKey), state{}.encode()) })
			wipe(path, "branch")
		}, "damaged"},
		"foreign": {func(path string) {
			edit(path, func(tx *bolt.Tx) error { _, err := tx.CreateBucket([]byte("users")); return err })
		}, "another program's"},
		"newer": {func(path string) {
			write(image)(path)
			edit(path, func(tx *bolt.Tx) error { return tx.Bucket([]byte(metaBucket)).Put([]byte(formatKey), []byte("3")) })
		}, "format version 3"},
	} {
		t.Run(name, func(t *testing.T) {
			path := newPath(t)
			c.make(path)
			before := must(os.ReadFile(path))
			for range 2 { // the first refusal must not keep the lock
				if _, err := Open(t.Context(), path); !errors.Is(err, dlq.ErrConfigInvalid) || !strings.Contains(err.Error(), c.says) {
					t.Errorf("got %v", err)
				}
			}
			if !bytes.Equal(before, must(os.ReadFile(path))) {
				t.Error("the file changed")
			}
		})
	}
}

func TestUnusablePaths(t *testing.T) {
	dir := t.TempDir()
	for path, says := range map[string]string{"": "needs a path", dir: "not a regular file", filepath.Join(dir, "no", "dlq.db"): "directory does not exist"} {
		if _, err := Open(t.Context(), path); !errors.Is(err, dlq.ErrConfigInvalid) || !strings.Contains(err.Error(), says) {
			t.Errorf("%q: %v", path, err)
		}
	}
}

func TestCreation(t *testing.T) {
	for name, prepare := range map[string]func(path string){
		"no file":             func(string) {},
		"empty file":          func(path string) { check(os.WriteFile(path, nil, fileMode)) },
		"unfinished creation": func(path string) { check(must(bolt.Open(path, fileMode, nil)).Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			path := newPath(t)
			prepare(path)
			before, beforeErr := os.ReadFile(path)
			if _, err := Open(t.Context(), path, MustExist()); !errors.Is(err, dlq.ErrConfigInvalid) || !errors.Is(err, os.ErrNotExist) {
				t.Errorf("MustExist: %v", err)
			}
			if after, afterErr := os.ReadFile(path); !bytes.Equal(before, after) || (beforeErr == nil) != (afterErr == nil) {
				t.Error("MustExist wrote something")
			}
			check(open(t, path).Close())
			add(open(t, path, MustExist()), "w", records(1, 1))
			if files := must(os.ReadDir(filepath.Dir(path))); len(files) != 1 {
				t.Errorf("the directory has %v", files)
			}
		})
	}
}

func TestLockedFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		holder, start := open(t, path), time.Now()
		_, err := Open(t.Context(), path)
		if !errors.Is(err, dlq.ErrUnavailable) || !strings.Contains(err.Error(), "--server") || time.Since(start) > 2*time.Second {
			t.Errorf("after %v: %v", time.Since(start), err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), lockWait/10)
		defer cancel()
		if _, err := Open(ctx, path); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("with a short deadline: %v", err)
		}
		time.AfterFunc(lockWait/2, func() { check(holder.Close()) })
		open(t, path)
	})
}

func TestParseURL(t *testing.T) {
	for url, want := range map[string]string{
		"bolt:dlq.db":                   "dlq.db",
		"BOLT:/a b/100%#.db":            "/a b/100%#.db",
		"bolt:///var/a%20b%3F.db":       "/var/a b?.db",
		"bolt://./dlq.db":               "./dlq.db",
		`bolt:C:\data\dlq.db?max_len=5`: `C:\data\dlq.db`,
		`bolt:\\?\C:\dlq.db?capacity=5`: `\\?\C:\dlq.db`,
	} {
		path, r, err := parseURL(url)
		if err != nil || path != want || (r.MaxLen == 5) != strings.HasSuffix(url, "max_len=5") || (r.Capacity == 5) != strings.HasSuffix(url, "capacity=5") {
			t.Errorf("%s: %q, %+v, %v", url, path, r, err)
		}
	}
	for _, url := range []string{"", "dlq.db", "bolt:", "bolt://", "bolt:///%zz", "bolt:a?sync=no", "bolt:a?capacity=x", "bolt:a?capacity=1&max_len=1", "redis://:hunter2@host"} {
		if _, _, err := parseURL(url); !errors.Is(err, dlq.ErrConfigInvalid) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", url, err)
		}
	}
	s := must(OpenURL(t.Context(), "bolt:"+newPath(t)+"?capacity=5"))
	defer s.Close()
	if stats := must(s.Stat(t.Context(), "")); stats.Retention.Capacity != 5 {
		t.Errorf("got %+v", stats)
	}
}

func FuzzParseURL(f *testing.F) {
	f.Add("bolt:///a%20b?capacity=5")
	f.Add(`bolt:\\?\C:\a?max_len=1`)
	f.Fuzz(func(t *testing.T, url string) {
		path, retention, err := parseURL(url)
		if err != nil && !errors.Is(err, dlq.ErrConfigInvalid) || err == nil && (path == "" || retention.Validate() != nil) {
			t.Fatalf("got %q, %+v, %v", path, retention, err)
		}
	})
}

func FuzzDecode(f *testing.F) {
	value := encodeRecord(&records(1, 5)[0])
	f.Add(value[:len(value)-4])
	f.Add([]byte{2, 2, 0xfe, 0xff, 0xff, 0xff, 0x0f})
	f.Fuzz(func(t *testing.T, fields []byte) {
		// The second value has a valid checksum.
		for _, value := range [][]byte{fields, kv.Encoder(nil).FinishWith(fields)} {
			decodeState(value)
			decodeHeader(value)
			decodeLease(value)
			if r, _ := decodeLastAdd(value); len(r.ids) > dlq.MaxBatch {
				t.Fatalf("a result of %d ids", len(r.ids))
			}
			r := decodeRecord(value)
			if reflect.DeepEqual(r, dlq.Record{Data: value}) {
				continue
			}
			if again := decodeRecord(encodeRecord(&r)); !reflect.DeepEqual(again, r) {
				t.Fatalf("%+v became %+v", r, again)
			}
		}
	})
}

// The fixture is a file in format 1, which every later version must read whole.
func TestFormat1(t *testing.T) {
	path := newPath(t)
	packed := bytes.NewReader(must(os.ReadFile("testdata/format1.db.gz")))
	check(os.WriteFile(path, must(io.ReadAll(must(gzip.NewReader(packed)))), fileMode))
	s := open(t, path, MustExist())

	got, want := scanAll(s), append(records(2, 10), records(1, 5000)...)
	if len(got) != len(want) {
		t.Fatalf("got %+v", got)
	}
	for i := range want {
		want[i].ID, want[i].Sink = got[i].ID, "s"
	}
	want[1].Error, want[2].Lineage = "refusé", got[0].ID
	want[0].Note, want[2].Note = []byte("note"), []byte("note")
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
	if again := add(s, "w", records(2, 10)); again[0] != got[0].ID || again[1] != got[1].ID {
		t.Errorf("a repeated Add gave %v", again)
	}
	if grants := leaseOldest(s, "new"); len(grants) != 3 || len(grants[0].Members) != 2 {
		t.Errorf("grants are %+v", grants)
	}
	outbox := must(s.Format1Outbox(t.Context()))
	defer outbox.Close()
	if stats := must(outbox.Stat(t.Context(), "")); stats.Sinks[0].Count != 1 || !stats.Sinks[0].Oldest.Equal(want[0].At) {
		t.Errorf("the outbox is %+v", stats)
	}
	check(s.file.view(func(tx *txn) {
		if version := tx.bolt.Bucket([]byte(metaBucket)).Get([]byte(formatKey)); string(version) != "2" {
			t.Errorf("the file is marked as format %s, which the earlier release would open", version)
		}
	}))
	if _, err := open(t, newPath(t)).Format1Outbox(t.Context()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the format 1 outbox of a new file: %v", err)
	}
}
