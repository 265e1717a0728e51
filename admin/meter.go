package admin

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"

	"connectrpc.com/connect"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/jsonl"
	"github.com/parsec/parsec/internal/rpc"
)

const (
	// callBytes is what any call counts for, so that the budget bounds their number too.
	callBytes = 32 << 10
	// queryBytes bounds a request that carries no message.
	queryBytes = 64 << 10
	// uploadMessageBytes bounds one message of an import.
	uploadMessageBytes = 1 << 20
	// inflatedBytes bounds a compressed request once it is decompressed.
	inflatedBytes = 4 << 20
)

// budget is the bytes that all requests in hand may hold.
type budget struct {
	free *semaphore.Weighted
	size int64
}

func newBudget(size int64) *budget { return &budget{semaphore.NewWeighted(size), size} }

func (b *budget) charge(n int64) error {
	if !b.free.TryAcquire(n) {
		return overloaded("%d bytes of requests in flight (MaxBytesInFlight)", b.size)
	}
	return nil
}

// Reserve implements console.Budget.
func (b *budget) Reserve(bodyBytes int64) (release func(), err error) {
	n := callBytes + bodyBytes
	if err := b.charge(n); err != nil {
		return nil, err
	}
	return func() { b.free.Release(n) }, nil
}

// meter is a request body that is bounded, and charged to the server's budget:
// at once if its length is known, and otherwise as it arrives.
type meter struct {
	io.ReadCloser
	limit   int64
	setting string // names what sets the limit
	read    int64

	budget   *budget
	running  bool // it is charged as it arrives
	held     int64
	reserved int64 // the part of held that is for decompression
}

func (h *rpcHandler) meter(r *http.Request, s shape, isJSON bool) (*meter, error) {
	m := &meter{
		ReadCloser: r.Body, limit: queryBytes, setting: "for this method",
		budget: h.budget,
	}
	switch s {
	case messages:
		m.limit, m.setting = int64(h.queue.MaxBodyBytes())+4*dlq.MaxMetadataBytes, "(from MaxBodyBytes, or max_body_bytes in a config file)"
		if isJSON {
			m.limit = int64(jsonl.MaxLineBytes(h.queue.MaxBodyBytes()))
		}
	case upload:
		m.limit, m.setting = h.opts.MaxImportBytes, "(MaxImportBytes); import the file in parts, or straight into the store"
		if body, ok := r.Body.(*pacedBody); ok {
			body.timeout *= uploadPatience
			body.extend()
		}
	}
	if r.ContentLength > m.limit {
		return nil, m.tooLarge()
	}
	for _, name := range [...]string{"Content-Encoding", "Connect-Content-Encoding", "Grpc-Encoding"} {
		if encoding := r.Header.Get(name); encoding != "" && encoding != "identity" {
			m.reserved = inflatedBytes
		}
	}
	switch s {
	case signal:
		return m, m.charge(m.reserved)
	case upload:
		return m, m.charge(callBytes + m.reserved)
	}
	m.running = r.ContentLength < 0
	return m, m.charge(callBytes + m.reserved + max(r.ContentLength, 0))
}

func (m *meter) tooLarge() error {
	return rpc.Error(errcode.InvalidArgument.Errorf("the request is over the limit of %d bytes %s", m.limit, m.setting))
}

func (m *meter) charge(n int64) error {
	if err := m.budget.charge(n); err != nil {
		return err
	}
	m.held += n
	return nil
}

func (m *meter) Read(p []byte) (int, error) {
	if m.read > m.limit {
		return 0, m.tooLarge()
	}
	n, err := m.ReadCloser.Read(p)
	if m.read += int64(n); m.read > m.limit {
		return 0, m.tooLarge()
	}
	if m.running {
		if err := m.charge(int64(n)); err != nil {
			return 0, err
		}
	}
	return n, err
}

// decoded gives back the part of the reservation that the request did not need.
func (m *meter) decoded(request proto.Message) {
	if m.reserved > 0 {
		spare := max(m.reserved-int64(proto.Size(request)), 0)
		m.budget.free.Release(spare)
		m.held, m.reserved = m.held-spare, 0
	}
}

func (m *meter) release() { m.budget.free.Release(m.held) }

type meterKey struct{}

func withMeter(ctx context.Context, m *meter) context.Context {
	return context.WithValue(ctx, meterKey{}, m)
}

// boundedGzip accepts compressed requests of up to inflatedBytes.
func boundedGzip() connect.HandlerOption {
	return connect.WithHandlerOptions(
		connect.WithCompression("gzip",
			func() connect.Decompressor { return &inflater{} },
			func() connect.Compressor { return gzip.NewWriter(io.Discard) }),
		connect.WithInterceptors(connect.UnaryInterceptorFunc(func(next connect.UnaryFunc) connect.UnaryFunc {
			return func(ctx context.Context, r connect.AnyRequest) (connect.AnyResponse, error) {
				ctx.Value(meterKey{}).(*meter).decoded(r.Any().(proto.Message))
				return next(ctx, r)
			}
		})),
	)
}

type inflater struct {
	gzip.Reader
	total int
}

func (z *inflater) Reset(r io.Reader) error {
	z.total = 0
	return z.Reader.Reset(r)
}

func (z *inflater) Read(p []byte) (int, error) {
	n, err := z.Reader.Read(p)
	if z.total += n; z.total > inflatedBytes {
		// Connect passes on only the text, so the code goes there.
		return 0, fmt.Errorf("%w: the request is over the limit of %d bytes once decompressed; send a larger one uncompressed",
			errcode.InvalidArgument, inflatedBytes)
	}
	return n, err
}
