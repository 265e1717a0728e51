//go:build !unix

package httppost

import "math"

func openFileLimit() int { return math.MaxInt32 }
