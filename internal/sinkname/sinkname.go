// Package sinkname says which names a sink may have. Stores put them in keys as they are.
package sinkname

import "github.com/parsec/parsec/internal/errcode"

// MaxBytes is the length of the longest name.
const MaxBytes = 128

// Check refuses a name that is not 1 to 128 letters, digits, '.', '_' and '-'.
func Check(name string) error {
	valid := len(name) >= 1 && len(name) <= MaxBytes
	for i := 0; valid && i < len(name); i++ {
		c := name[i]
		valid = 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '.' || c == '_' || c == '-'
	}
	if !valid {
		return errcode.InvalidArgument.Errorf("the sink name %.140q is not 1 to %d letters, digits, '.', '_' and '-'", name, MaxBytes)
	}
	return nil
}
