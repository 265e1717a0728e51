package customstore

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/parsec/parsec/dlq"
)

// header starts a journal's first line. The store's identity follows it.
const header = "customstore journal 1 "

// journal is a file with a header line, then one line of JSON for each change.
type journal struct {
	file     *os.File
	size     int64 // of the lines that are whole
	identity string
}

// openJournal passes each recorded change to apply.
func openJournal(path string, apply func(change)) (*journal, error) {
	file, err := os.OpenFile(filepath.Clean(path), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	j := &journal{file: file}
	if err = lockFile(file); err == nil {
		err = j.load(apply)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%w: journal %s: %w", dlq.ErrConfigInvalid, path, err), file.Close())
	}
	return j, nil
}

func (j *journal) load(apply func(change)) error {
	lines := bufio.NewReader(j.file)
	first, err := lines.ReadString('\n')
	switch {
	case first == "" && errors.Is(err, io.EOF):
		return j.create()
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case err != nil || !strings.HasPrefix(first, header):
		return errors.New("it is some other kind of file")
	}
	j.identity, j.size = strings.TrimSpace(first[len(header):]), int64(len(first))
	for number := 2; ; number++ {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			// A crash may have cut the last line short. No caller was told it was written.
			return j.file.Truncate(j.size)
		}
		var c change
		if err == nil {
			err = json.Unmarshal(line, &c)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
		apply(c)
		j.size += int64(len(line))
	}
}

func (j *journal) create() error {
	j.identity = rand.Text()
	if err := j.writeLine([]byte(header + j.identity)); err != nil {
		return err
	}
	// The file's name is durable only once its folder is synced.
	folder, err := os.Open(filepath.Dir(j.file.Name()))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

func (j *journal) append(c change) error {
	line, err := json.Marshal(c)
	if err == nil {
		err = j.writeLine(line)
	}
	if errors.Is(err, syscall.ENOSPC) {
		return fmt.Errorf("%w: %w", dlq.ErrOverflow, err)
	}
	return err
}

func (j *journal) writeLine(line []byte) error {
	n, err := j.file.WriteAt(append(line, '\n'), j.size)
	if err == nil {
		err = j.file.Sync()
	}
	if err != nil {
		return errors.Join(err, j.file.Truncate(j.size))
	}
	j.size += int64(n)
	return nil
}
