package admin

import (
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/rpc"
)

const (
	// stepBytes is how much of a body must move within each time limit.
	stepBytes = 64 << 10
	// writeTimeout is how long a client may leave a part of its reply unread.
	writeTimeout = time.Minute
	// uploadTimeoutFactor multiplies BodyTimeout for an import, which may come from a pipe.
	uploadTimeoutFactor = 12
)

// pace cuts off a client that sends or reads too slowly. It sets no limit on
// the whole call, since a bulk run or an export may rightly take hours.
// Deadlines have no effect under a ResponseWriter that hides them.
func pace(w http.ResponseWriter, r *http.Request, timeout time.Duration) (*pacedWriter, *http.Request) {
	control := http.NewResponseController(w)
	if r.ContentLength != 0 {
		body := &pacedBody{ReadCloser: r.Body, control: control, timeout: timeout}
		body.extend()
		r = r.WithContext(r.Context())
		r.Body = body
	}
	return &pacedWriter{w, control}, r
}

type pacedBody struct {
	io.ReadCloser
	control *http.ResponseController
	timeout time.Duration
	due     int // bytes left of this step
	ended   bool
}

func (b *pacedBody) extend() {
	b.due = stepBytes
	_ = b.control.SetReadDeadline(time.Now().Add(b.timeout))
}

func (b *pacedBody) Read(p []byte) (int, error) {
	if b.due <= 0 && !b.ended {
		b.extend()
	}
	n, err := b.ReadCloser.Read(p)
	b.due -= n
	switch {
	case errors.Is(err, io.EOF):
		b.ended = true
		_ = b.control.SetReadDeadline(time.Time{})
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = rpc.ErrorAs(connect.CodeDeadlineExceeded,
			errcode.InvalidArgument.Errorf("the request came too slowly: each 64 KiB must arrive within %s", b.timeout))
	}
	return n, err
}

type pacedWriter struct {
	http.ResponseWriter
	control *http.ResponseController
}

func (w *pacedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *pacedWriter) WriteHeader(status int) {
	// Connect's own refusals of a malformed request come without a code.
	if status == http.StatusBadRequest && w.Header().Get(rpc.CodeHeader) == "" {
		w.Header().Set(rpc.CodeHeader, string(errcode.InvalidArgument))
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *pacedWriter) Write(p []byte) (total int, _ error) {
	defer w.clearDeadline()
	for chunk := range slices.Chunk(p, 4*stepBytes) {
		w.setDeadline()
		n, err := w.ResponseWriter.Write(chunk)
		if total += n; err != nil {
			return total, err
		}
	}
	return total, nil
}

func (w *pacedWriter) Flush() {
	defer w.clearDeadline()
	w.setDeadline()
	_ = w.control.Flush() // the next Write reports a failure
}

func (w *pacedWriter) setDeadline()   { _ = w.control.SetWriteDeadline(time.Now().Add(writeTimeout)) }
func (w *pacedWriter) clearDeadline() { _ = w.control.SetWriteDeadline(time.Time{}) }
