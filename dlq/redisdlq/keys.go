package redisdlq

import "strings"

// Positions in the result of keys. lua/keys.lua says what each holds.
const (
	streamKey = 0
	largeKey  = 2
	notesKey  = 5
	// coreKeys counts the stream and its meta hash, which some calls can do with.
	coreKeys = 2
)

// keys returns a sink's stream and side keys, which share a Cluster slot. None
// can be the stream of a sink under this or another prefix, because a sink's
// name has no colon and no "@".
func (s *Store) keys(sink string) []string {
	stream := s.config.prefix + ":" + sink
	side := "{" + stream + "}:@"
	if hasHashTag(stream) {
		side = stream + ":@"
	}
	return []string{stream, side + "meta", side + "large", side + "leases", side + "due", side + "notes", side + "members", side + "roots"}
}

// hasHashTag reports whether Redis Cluster hashes only a part of key.
func hasHashTag(key string) bool {
	_, rest, _ := strings.Cut(key, "{")
	return strings.IndexByte(rest, '}') > 0
}
