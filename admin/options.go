package admin

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/jsonl"
)

// Options configures New. It needs a token, or Authenticate.
type Options struct {
	// Token is the management token, which may do everything.
	Token string
	// ReadOnlyToken may read status, metrics and masked items, but not export.
	ReadOnlyToken string
	// PublishOnlyToken may publish.
	PublishOnlyToken string
	// Tokens are further tokens, each with a name and a role.
	Tokens []Token
	// Authenticate lets the application's own sign-in open the console, RPC and
	// metrics. It is asked about each request that has no valid token, must not read
	// its body, and returns an empty role for a stranger. The intake takes only tokens.
	Authenticate func(*http.Request) (name string, role Role)

	// IDHeaders names, by sink, the header of an intake request that has its message id.
	IDHeaders map[string]string

	// Reporters add parts of the application to status, /readyz and metrics, by name.
	Reporters map[string]Reporter

	// MaxSends bounds the messages that callers have in flight, published or
	// replayed one by one. A call past it is refused. Default 1,024. No sink or
	// tenant may take more than three times what it leaves for the others.
	MaxSends int
	// MaxBytesInFlight bounds the bytes of all requests in hand, which sinks share
	// in the same way, and separately those of all replies. A request past it is
	// refused, and a read waits. Default 128 MiB, or the largest request if that is more.
	MaxBytesInFlight int64
	// MaxImportBytes bounds one import, which is kept in a temporary file. Default 4 GiB.
	MaxImportBytes int64
	// BodyTimeout is how long a request's body may take over each 64 KiB. Default 5s.
	BodyTimeout time.Duration

	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// Reporter describes a part of the application, such as a consumer. It must
// return soon after ctx ends, and keep secrets out of its Report.
type Reporter func(ctx context.Context) Report

// Report is the state of a part of the application.
type Report struct {
	// Healthy must be set, or /readyz fails.
	Healthy   bool
	LastError string
	// Gauges go up and down, as a backlog does. Counters only go up.
	Gauges   map[string]int64
	Counters map[string]int64
}

// complete checks the options and fills in their defaults.
func (o *Options) complete(queue *dlq.Queue) error {
	invalid := errcode.ConfigInvalid.Errorf
	for name, value := range map[string]int64{
		"MaxSends": int64(o.MaxSends), "MaxBytesInFlight": o.MaxBytesInFlight,
		"MaxImportBytes": o.MaxImportBytes, "BodyTimeout": int64(o.BodyTimeout),
	} {
		if value < 0 {
			return invalid("%s is negative; leave it zero for the default", name)
		}
	}
	for name, reporter := range o.Reporters {
		if name == "" || reporter == nil {
			return invalid("the reporter %q needs a name and a function", name)
		}
	}
	for name, header := range o.IDHeaders {
		if !httpguts.ValidHeaderFieldName(header) {
			return invalid("IDHeaders has %.64q for sink %q; it must be the name of a header", header, name)
		}
	}
	largestRequest := int64(jsonl.MaxLineBytes(queue.MaxBodyBytes())) + callBytes
	o.MaxSends = cmp.Or(o.MaxSends, 1024)
	o.MaxBytesInFlight = cmp.Or(o.MaxBytesInFlight, max(128<<20, largestRequest))
	o.MaxImportBytes = cmp.Or(o.MaxImportBytes, 4<<30)
	o.BodyTimeout = cmp.Or(o.BodyTimeout, 5*time.Second)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	return nil
}
