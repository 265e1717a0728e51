package outbox

// Unique is an id that a store remembers: the Unique and UniqueUntil of a NewRow.
type Unique struct {
	ID    [16]byte
	Until Time
}

// UniquesRequest is the argument of Store.Uniques.
type UniquesRequest struct {
	// Add is remembered as if rows with these ids had been stored, but that an id
	// which is already known keeps the later of its two times.
	Add []Unique
	// Now is as in a PutRequest.
	Now Time

	// Limit is about how many ids to read, up to MaxBatch. Zero reads none.
	Limit int
	// Cursor is the next of the page before, or empty for the first page.
	Cursor string
}
