//go:build !unix

package delivery

// openFileLimit is as good as none where the system states no limit.
func openFileLimit() int64 { return 1 << 30 }
