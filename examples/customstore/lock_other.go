//go:build !unix

package customstore

import (
	"errors"
	"os"
)

func lockFile(*os.File) error {
	return errors.New("this example locks its file with flock, which needs a Unix system")
}
