package redisdlq

import "strings"

// Positions in the result of keys. lua/keys.lua says what each holds.
const (
	streamKey = 0
	largeKey  = 2
	notesKey  = 5
	// coreKeys counts the stream and its meta hash, which some calls can do with.
	coreKeys = 2
	allKeys  = 8
)

// keys returns a sink's stream and side keys, which share a Cluster slot. None
// can be the stream of a sink under this or another prefix, because a sink's
// name has no colon and no "@".
func (s *Store) keys(sink string) []string { return s.firstKeys(sink, allKeys) }

func (s *Store) stream(sink string) string { return s.config.prefix + ":" + sink }

// firstKeys returns the first n of keys.
func (s *Store) firstKeys(sink string, n int) []string {
	stream, open, shut := s.stream(sink), "{", "}:@"
	if hasHashTag(stream) {
		open, shut = "", ":@"
	}
	keys := append(make([]string, 0, n), stream)
	for _, name := range []string{"meta", "large", "leases", "due", "notes", "members", "roots"}[:n-1] {
		keys = append(keys, open+stream+shut+name)
	}
	return keys
}

// hasHashTag reports whether Redis Cluster hashes only a part of key.
func hasHashTag(key string) bool {
	_, rest, _ := strings.Cut(key, "{")
	return strings.IndexByte(rest, '}') > 0
}
