package rpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"connectrpc.com/connect"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
	pb "github.com/parsec/parsec/proto/parsec/v1"
)

// chunkBytes is the most that one message of an export or import carries.
const chunkBytes = 64 << 10

func (s *server) DlqExport(ctx context.Context, r *connect.Request[pb.Selection], out *connect.ServerStream[pb.DlqExportResponse]) error {
	from, err := SelectionFromWire(r.Msg)
	if err != nil {
		return Error(err)
	}
	count, err := s.s.Export(ctx, download{out}, from)
	if err != nil {
		return Error(err)
	}
	return out.Send(&pb.DlqExportResponse{Data: []byte{}, Exported: count})
}

type download struct {
	out *connect.ServerStream[pb.DlqExportResponse]
}

func (d download) Write(data []byte) (n int, _ error) {
	for chunk := range slices.Chunk(data, chunkBytes) {
		if err := d.out.Send(&pb.DlqExportResponse{Data: chunk}); err != nil {
			return n, err
		}
		n += len(chunk)
	}
	return n, nil
}

// Export implements service.Service.
func (r *Client) Export(ctx context.Context, w io.Writer, from service.Selection) (count int64, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	stream, err := r.client.DlqExport(ctx, request(r, selectionToWire(from)))
	if err != nil {
		cancel()
		return 0, callerError(err)
	}
	defer stream.Close()
	defer cancel() // first, or Close would read the rest
	for stream.Receive() {
		if _, err := w.Write(stream.Msg().Data); err != nil {
			return 0, fmt.Errorf("writing the export: %w", err)
		}
		count = stream.Msg().Exported
	}
	return count, callerError(stream.Err())
}

func (s *server) DlqImport(ctx context.Context, in *connect.ClientStream[pb.DlqImportRequest]) (*connect.Response[pb.DlqImportResponse], error) {
	ctx, done := s.calls.track(ctx, in.RequestHeader())
	defer done()
	u := &upload{in: in}
	if err := u.next(); err != nil {
		return nil, Error(err)
	}
	return replyAs[pb.DlqImportResponse](s.s.Import(ctx, u, dlq.CopyOptions{Merge: in.Msg().Merge, DryRun: in.Msg().DryRun}))
}

// upload reads the bytes of an import.
type upload struct {
	in    *connect.ClientStream[pb.DlqImportRequest]
	rest  []byte
	final bool
}

func (u *upload) next() error {
	more := u.in.Receive()
	switch err := u.in.Err(); {
	case err != nil && connect.CodeOf(err) == connect.CodeInvalidArgument:
		return errcode.InvalidArgument.Default(err)
	case err != nil:
		return err
	case more == u.final:
		return errcode.InvalidArgument.Errorf("final must be set on the last message of an import, and on no other")
	case !more:
		return io.EOF
	}
	u.rest, u.final = u.in.Msg().Data, u.in.Msg().Final
	return nil
}

func (u *upload) Read(p []byte) (int, error) {
	for len(u.rest) == 0 {
		if err := u.next(); err != nil {
			return 0, err
		}
	}
	n := copy(p, u.rest)
	u.rest = u.rest[n:]
	return n, nil
}

// Import implements service.Service.
func (r *Client) Import(ctx context.Context, from io.Reader, opts dlq.CopyOptions) (dlq.Copied, error) {
	call, err := r.begin(ctx)
	if err != nil {
		return dlq.Copied{}, err
	}
	defer call.end()
	stream := r.client.DlqImport(call.ctx)
	call.sign(stream.RequestHeader())
	buf := make([]byte, chunkBytes)
	for final := false; !final; {
		n, err := from.Read(buf)
		if final = errors.Is(err, io.EOF); final || err == nil {
			err = ctx.Err()
		}
		if err != nil {
			call.drop()
			_, _ = stream.CloseAndReceive()
			return dlq.Copied{}, fmt.Errorf("reading the import: %w", err)
		}
		if stream.Send(&pb.DlqImportRequest{Data: buf[:n], Final: final, Merge: opts.Merge, DryRun: opts.DryRun}) != nil {
			break // the reply says why
		}
	}
	copied, err := convert[dlq.Copied](received(stream.CloseAndReceive()))
	if err == nil && opts.Progress != nil && !opts.DryRun {
		opts.Progress(copied)
	}
	return copied, call.explain(err)
}
