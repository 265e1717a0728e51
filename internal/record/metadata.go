package record

import "encoding/binary"

// AfterBody returns the part of a message's data in which every field but the body
// stands verbatim, for a search that is quicker than decoding. It checks nothing.
func AfterBody(data []byte) []byte {
	if len(data) == 0 {
		return nil
	}
	size, n := binary.Uvarint(data[1:])
	if n <= 0 || size > uint64(len(data)-1-n) {
		return nil
	}
	return data[1+n+int(size):]
}
