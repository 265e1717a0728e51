package sink

import "context"

// Answer is what a receiver said to one attempt. It is kept in the message's history.
type Answer struct {
	// Status is the protocol's own code, such as 200 or 550.
	Status int
	// Text is the start of the reply, with no credential in it.
	Text string
}

type answerKey struct{}

// WithAnswer returns a context for one Send, in which the sink's call of
// RecordAnswer fills in answer.
func WithAnswer(ctx context.Context, answer *Answer) context.Context {
	return context.WithValue(ctx, answerKey{}, answer)
}

// RecordAnswer is called by a sink, before its Send returns, with what the
// receiver said, whether that was a success or not.
func RecordAnswer(ctx context.Context, answer Answer) {
	if wanted, ok := ctx.Value(answerKey{}).(*Answer); ok {
		*wanted = answer
	}
}
