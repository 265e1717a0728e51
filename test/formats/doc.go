// Package formats holds data that each format version of Parsec wrote, and the
// test that today's code opens all of it whole. Files under testdata are never
// changed or removed. A new format adds a folder:
//
//	go test ./test/formats -write format3
package formats
