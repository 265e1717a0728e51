package dlq

import (
	"net/http"
	"strconv"
	"strings"
)

type odds int

const (
	unlikely odds = iota
	likely
	certain
)

// isStatus reports whether digits could be the status of a failed HTTP or SMTP exchange.
func isStatus(digits string) bool {
	return len(digits) == 3 && '3' <= digits[0] && digits[0] <= '5'
}

// isEnhancedStatus reports whether word is an SMTP code such as 4.3.0 or 5.7.26.
func isEnhancedStatus(word string) bool {
	return len(word) >= 5 && len(word) <= 7 && (word[0] == '4' || word[0] == '5') &&
		word[1] == '.' && word[3] == '.' && !strings.Contains(word[4:], ".")
}

// statusOdds judges, from what stands round it, whether the digits between
// before and after are a status code and not an id, a port or a size.
func statusOdds(digits, previous, before, after string) odds {
	if before == "" || announcesStatus(previous) || namesItself(digits, after) {
		return certain
	}
	if last := before[len(before)-1]; last == ':' || last == '#' || last == '/' {
		return unlikely
	}
	if next := strings.TrimLeft(after, " -("); next != "" {
		end, _ := wordAt(next, 0)
		if isEnhancedStatus(next[:end]) {
			return certain
		}
		if oneOf(next[:end], "ms", "s", "bytes", "seconds", "items", "attempts") {
			return unlikely
		}
	}
	if oneOf(previous, "id", "order", "user", "customer", "invoice", "payment", "account", "request", "message",
		"item", "job", "port", "line", "offset", "attempt", "after", "in", "for", "of", "number", "tenant") ||
		strings.HasSuffix(previous, "_id") || strings.HasSuffix(previous, "Id") || strings.HasSuffix(previous, "ID") {
		return unlikely
	}
	return likely
}

// namesItself reports whether a status is followed by its HTTP reason phrase.
func namesItself(digits, after string) bool {
	code, _ := strconv.Atoi(digits)
	phrase := http.StatusText(code)
	return phrase != "" && strings.HasPrefix(strings.TrimPrefix(after, " "), phrase)
}

func announcesStatus(word string) bool {
	return announcesCode(word) ||
		oneOf(word, "send", "status", "http", "http/1.1", "http/2", "smtp", "returned", "answered", "responded", "response", "got")
}

func announcesCode(word string) bool {
	return oneOf(word, "code", "errno", "sqlstate", "status_code", "statuscode", "error_code")
}

func oneOf(word string, words ...string) bool {
	for _, w := range words {
		if len(w) == len(word) && strings.EqualFold(w, word) {
			return true
		}
	}
	return false
}
