package errcode

import "io/fs"

// NoStore is why a store that must exist was not opened. It wraps
// fs.ErrNotExist, and tells a missing store from any other missing file.
const NoStore = noStore("there is no Parsec store")

type noStore string

func (e noStore) Error() string { return string(e) }
func (noStore) Unwrap() error   { return fs.ErrNotExist }
