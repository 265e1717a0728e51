package sink

import "context"

// Wrap returns a Sink that calls send in place of s.Send, to log or measure
// deliveries for example. Unlike Func, it keeps all else that Parsec knows of
// s: its name, its routing, its traits, and whether it sends the message id.
// Routing and Traits.Check see a message as it was before send.
func Wrap(s Sink, send func(context.Context, Message) error) Sink {
	return &wrapped{inner: s, send: send}
}

type wrapped struct {
	inner Sink
	send  func(context.Context, Message) error
}

func (w *wrapped) Name() string                              { return w.inner.Name() }
func (w *wrapped) Send(ctx context.Context, m Message) error { return w.send(ctx, m) }
func (w *wrapped) Traits() Traits                            { return TraitsOf(w.inner) }

func (w *wrapped) SendsID() bool {
	sender, ok := w.inner.(interface{ SendsID() bool })
	return ok && sender.SendsID()
}

func (w *wrapped) Routes() bool {
	router, ok := w.inner.(Router)
	return ok && router.Routes()
}

func (w *wrapped) Endpoint(ctx context.Context, m Message) string {
	if router, ok := w.inner.(Router); ok {
		return router.Endpoint(ctx, m)
	}
	return ""
}
