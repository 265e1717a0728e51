//go:build unix

package customstore

import (
	"fmt"
	"os"
	"syscall"
)

// lockFile keeps other openers out until the file is closed or the process ends.
func lockFile(file *os.File) error {
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return fmt.Errorf("another store has it open: %w", err)
	}
	return nil
}
