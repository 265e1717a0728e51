package smtpsink

import (
	"errors"
	"fmt"
	"net/textproto"
	"strings"

	"github.com/parsec/parsec/sink"
)

const (
	// closing is the reply of a server that is about to hang up.
	closing = 421
	// tooManyConnections is Microsoft 365's reply past its limit.
	tooManyConnections = 432
)

// step is how far a send got.
type step int

const (
	connecting step = iota
	signingIn
	namingSender
	namingRecipient
	startingContent
	sendingContent
)

// stepError is a failure at one step of a send.
type stepError struct {
	step    step
	address string // the recipient that was being named
	err     error
	// healthy is set if the connection could take another mail.
	healthy bool
}

func (e *stepError) Unwrap() error { return e.err }

func (e *stepError) Error() string {
	text := e.err.Error()
	if reply, ok := errors.AsType[*textproto.Error](e.err); ok {
		text = fmt.Sprintf("%03d %s", reply.Code, reply.Msg)
	}
	if e.address != "" {
		// First, so that a long reply does not push it out of the excerpt.
		return "recipient " + e.address + ": " + text
	}
	return text
}

// replyOf returns the server's reply in err. Its code is 0 if err is no reply.
func replyOf(err error) textproto.Error {
	if reply, ok := errors.AsType[*textproto.Error](err); ok {
		return *reply
	}
	return textproto.Error{}
}

func isThrottling(err error) bool {
	code := replyOf(err).Code
	return code == closing || code == tooManyConnections
}

// mark says whether err is throttling, the message's own fault, or neither.
func mark(err error) error {
	failed, ok := errors.AsType[*stepError](err)
	switch reply := replyOf(err); {
	case isThrottling(err):
		return sink.RetryAfter(err, 0)
	case ok && failed.step >= namingRecipient && reply.Code >= 500 && !refusesClient(reply):
		return sink.Terminal(err)
	}
	return err
}

// refusesClient reports whether a 5xx reply is about the sink's own standing with
// the server. Postfix and Exim hold such a reply back until a recipient is named.
func refusesClient(reply textproto.Error) bool {
	switch reply.Code {
	case 530, 534, 535, 538:
		return true
	}
	text := strings.ToLower(reply.Msg)
	for _, words := range [...]string{
		"relay access denied", "relay not permitted", "client host rejected", "helo command rejected",
		"sender address rejected", "sender verify failed", "authentication required", "not authenticated",
		"relaying denied", "relaying not allowed", "unable to relay",
		"sending limit", "submissionquotaexceeded", "send as this sender", // Gmail and Microsoft 365
	} {
		if strings.Contains(text, words) {
			return true
		}
	}
	return false
}

// refusesSignIn reports whether err, on a new connection, shows that another
// sign-in would be in vain for now.
func refusesSignIn(err error) bool {
	failed, ok := errors.AsType[*stepError](err)
	switch reply := replyOf(err); {
	case !ok:
		return false
	case failed.step == signingIn:
		return reply.Code != 0
	default:
		return failed.step == namingSender && reply.Code >= 500
	}
}

// isStale reports whether err, on a kept connection, may mean only that the server
// has ended the session. None of the mail was sent, so another connection may try.
func isStale(err error) bool {
	failed, ok := errors.AsType[*stepError](err)
	if !ok || failed.healthy || failed.step == sendingContent {
		return false
	}
	// Servers end an idle or a long session with all sorts of codes.
	code := replyOf(err).Code
	return failed.step == namingSender || code == 0 || code == closing
}
