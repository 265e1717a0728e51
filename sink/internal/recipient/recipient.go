// Package recipient helps a sink tell the keys of a recipient that are labels,
// such as "customer", from those that ask for something the sink will not do.
package recipient

import "strings"

// Key returns key in lower case and without separators, so that "Reply-To",
// "reply_to" and "replyTo" are equal.
func Key(key string) string {
	return strings.Map(func(r rune) rune {
		if r == '-' || r == '_' || r == ' ' {
			return -1
		}
		return r
	}, strings.ToLower(key))
}

// NamesURL reports whether a key and its value say where to post a message.
func NamesURL(key, value string) bool {
	switch Key(key) {
	case "url":
		return strings.TrimSpace(value) != ""
	case "uri", "to", "address", "endpoint", "endpointurl", "webhook", "webhookurl", "hookurl", "callback", "callbackurl", "target", "targeturl":
		return strings.Contains(value, "://")
	}
	return false
}
