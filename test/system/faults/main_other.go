//go:build !linux

package main

import (
	"fmt"
	"os"
)

func main() {
	fmt.Fprintln(os.Stderr, "faults: the harness runs on Linux only, since it uses prlimit and /proc")
	os.Exit(1)
}
