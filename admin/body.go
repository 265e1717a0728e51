package admin

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/jsonl"
	"github.com/parsec/parsec/internal/rpc"
)

const (
	// queryBytes bounds a request that carries no message.
	queryBytes = 64 << 10
	// uploadMessageBytes bounds one message of an import.
	uploadMessageBytes = 1 << 20
	// inflatedBytes bounds a compressed request once it is decompressed.
	inflatedBytes = 4 << 20

	bodySetting = "(from MaxBodyBytes, or max_body_bytes in a config file)"
)

// limitedBody is a request body that is bounded, and charged to the server's memory:
// at once if its length is known, and otherwise as it arrives.
type limitedBody struct {
	io.ReadCloser
	limit   int64
	setting string // names what sets the limit
	read    int64

	usage    *usage
	running  bool  // it is charged as it arrives
	reserved int64 // what was charged for decompression
}

func (h *rpcHandler) limitBody(r *http.Request, s shape, isJSON bool) (*limitedBody, error) {
	b := &limitedBody{
		ReadCloser: r.Body, limit: queryBytes, setting: "for this method",
		usage: usageOf(r.Context()),
	}
	switch s {
	case messages:
		b.limit, b.setting = int64(h.queue.MaxBodyBytes())+4*dlq.MaxMetadataBytes, bodySetting
		if isJSON {
			b.limit = int64(jsonl.MaxLineBytes(h.queue.MaxBodyBytes()))
		}
	case upload:
		b.limit, b.setting = h.opts.MaxImportBytes, "(MaxImportBytes); import the file in parts, or straight into the store"
		if body, ok := r.Body.(*pacedBody); ok {
			body.timeout *= uploadTimeoutFactor
			body.extend()
		}
	}
	if r.ContentLength > b.limit {
		return nil, b.tooLarge()
	}
	for _, name := range [...]string{"Content-Encoding", "Connect-Content-Encoding", "Grpc-Encoding"} {
		if encoding := r.Header.Get(name); encoding != "" && encoding != "identity" {
			b.reserved = inflatedBytes
		}
	}
	switch s {
	case control:
		return b, b.usage.charge(b.reserved)
	case upload:
		return b, b.usage.charge(callBytes + b.reserved)
	}
	b.running = r.ContentLength < 0
	return b, b.usage.charge(callBytes + b.reserved + max(r.ContentLength, 0))
}

func (b *limitedBody) tooLarge() error {
	return rpc.Error(errcode.InvalidArgument.Errorf("the request is over the limit of %d bytes %s", b.limit, b.setting))
}

func (b *limitedBody) Read(p []byte) (int, error) {
	if b.read > b.limit {
		return 0, b.tooLarge()
	}
	n, err := b.ReadCloser.Read(p)
	if b.read += int64(n); b.read > b.limit {
		return 0, b.tooLarge()
	}
	if b.running {
		if err := b.usage.charge(int64(n)); err != nil {
			return 0, err
		}
	}
	return n, err
}

// decoded gives back the part of the reservation that the request did not need.
func (b *limitedBody) decoded(request proto.Message) {
	if b.reserved > 0 {
		b.usage.refund(max(b.reserved-int64(proto.Size(request)), 0))
		b.reserved = 0
	}
}

type bodyKey struct{}

func withBody(ctx context.Context, b *limitedBody) context.Context {
	return context.WithValue(ctx, bodyKey{}, b)
}

// boundedGzip accepts compressed requests of up to inflatedBytes.
func boundedGzip() connect.HandlerOption {
	return connect.WithHandlerOptions(
		connect.WithCompression("gzip",
			func() connect.Decompressor { return &inflater{} },
			func() connect.Compressor { return gzip.NewWriter(io.Discard) }),
		connect.WithInterceptors(connect.UnaryInterceptorFunc(func(next connect.UnaryFunc) connect.UnaryFunc {
			return func(ctx context.Context, r connect.AnyRequest) (connect.AnyResponse, error) {
				ctx.Value(bodyKey{}).(*limitedBody).decoded(r.Any().(proto.Message))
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
