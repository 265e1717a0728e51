package rpc

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/work"
	pb "github.com/parsec/parsec/proto/parsec/v1"
)

// A client that hangs up cannot learn how far its call got. So it names the
// call in this header, and stops it with a second call.
const callHeader = "Parsec-Call-Id"

// calls holds a server's named calls.
type calls struct {
	cancels sync.Map // id to *context.CancelFunc
}

func (c *calls) track(ctx context.Context, h http.Header) (_ context.Context, done func()) {
	id := h.Get(callHeader)
	if id == "" {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	c.cancels.Store(id, &cancel)
	return ctx, func() {
		c.cancels.CompareAndDelete(id, &cancel)
		cancel()
	}
}

func (c *calls) interrupt(id string) bool {
	value, _ := c.cancels.Load(id)
	cancel, found := value.(*context.CancelFunc)
	if found {
		(*cancel)()
	}
	return found
}

const (
	// findWithin is how long a client tries to reach the call: it may still be
	// on its way, or on another replica.
	findWithin = 2 * time.Second
	// answerWithin is how long it then waits for the call's answer.
	answerWithin = 15 * time.Second
)

// call is a client's call that is interrupted, not abandoned, when its caller's context ends.
type call struct {
	r    *Client
	id   string
	ctx  context.Context // ends only by drop
	drop context.CancelFunc
	end  func()
}

// begin starts a call, which must end.
func (r *Client) begin(ctx context.Context) (*call, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c := &call{r: r, id: rand.Text()}
	c.ctx, c.drop = context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		defer c.drop()
		if c.interrupt() {
			work.Sleep(c.ctx, answerWithin)
		}
	})
	c.end = func() {
		stop()
		c.drop()
	}
	return c, nil
}

func (c *call) interrupt() bool {
	ctx, cancel := context.WithTimeout(c.ctx, findWithin)
	defer cancel()
	for {
		answer, err := c.r.client.Interrupt(ctx, request(c.r, &pb.InterruptRequest{CallId: c.id}))
		if err == nil && answer.Msg.Found {
			return true
		}
		if !work.Sleep(ctx, 20*time.Millisecond) {
			return false
		}
	}
}

func (c *call) sign(h http.Header) {
	h.Set("Authorization", c.r.authorization)
	h.Set(callHeader, c.id)
}

// explain says so if the call was dropped with no answer.
func (c *call) explain(err error) error {
	if c.ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return errcode.Unavailable.Errorf("interrupted, and the server did not say how far it got: %w", context.Canceled)
	}
	return err
}

// change makes a unary call that changes something.
func change[In, Out any, P message[Out]](ctx context.Context, r *Client,
	method func(context.Context, *connect.Request[In]) (*connect.Response[Out], error), in *In,
) (P, error) {
	c, err := r.begin(ctx)
	if err != nil {
		return new(Out), err
	}
	defer c.end()
	req := connect.NewRequest(in)
	c.sign(req.Header())
	out, err := received[Out, P](method(c.ctx, req))
	return out, c.explain(err)
}
