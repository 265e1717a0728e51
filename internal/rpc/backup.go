package rpc

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/internal/work"
	pb "github.com/parsec/parsec/proto/parsec/v1"
	"github.com/parsec/parsec/proto/parsec/v1/parsecv1connect"
)

// ServeBackups is Serve for the methods of BackupService.
func ServeBackups(s service.Backups) parsecv1connect.BackupServiceHandler { return &backupServer{s: s} }

type backupServer struct {
	s        service.Backups
	restores sync.Map // call id to *pb.BackupProgress
}

func (s *backupServer) Backup(ctx context.Context, _ *connect.Request[pb.BackupRequest], out *connect.ServerStream[pb.BackupResponse]) error {
	w := &backupDownload{out: out}
	contents, err := convert[*pb.BackupContents](s.s.Backup(ctx, w, parsec.BackupOptions{Progress: func(done, total int64) {
		w.progress = &pb.BackupProgress{Done: done, Total: total}
	}}))
	if err != nil {
		return Error(err)
	}
	return out.Send(&pb.BackupResponse{Data: []byte{}, Progress: w.progress, Contents: contents})
}

type backupDownload struct {
	out      *connect.ServerStream[pb.BackupResponse]
	progress *pb.BackupProgress
}

func (d *backupDownload) Write(data []byte) (n int, _ error) {
	for chunk := range slices.Chunk(data, chunkBytes) {
		if err := d.out.Send(&pb.BackupResponse{Data: chunk, Progress: d.progress}); err != nil {
			return n, err
		}
		n += len(chunk)
	}
	return n, nil
}

// Backup implements service.Service.
func (r *Client) Backup(ctx context.Context, w io.Writer, opts parsec.BackupOptions) (none parsec.BackupContents, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	stream, err := r.backups.Backup(ctx, request(r, &pb.BackupRequest{}))
	if err != nil {
		cancel()
		return none, callerError(err)
	}
	defer stream.Close()
	defer cancel() // first, or Close would read the rest
	var contents *pb.BackupContents
	for stream.Receive() {
		m := stream.Msg()
		if _, err := w.Write(m.Data); err != nil {
			return none, fmt.Errorf("writing the backup: %w", err)
		}
		contents = m.Contents
		report(opts, m.Progress)
	}
	if err = callerError(stream.Err()); err == nil && contents == nil {
		err = errcode.Unavailable.Errorf("the server's answer ended before the backup did; try again")
	}
	return convert[parsec.BackupContents](contents, err)
}

func report(opts parsec.BackupOptions, p *pb.BackupProgress) {
	if opts.Progress != nil && p.GetTotal() > 0 {
		opts.Progress(p.Done, p.Total)
	}
}

func (s *backupServer) Restore(ctx context.Context, in *connect.ClientStream[pb.RestoreRequest]) (*connect.Response[pb.BackupContents], error) {
	var opts parsec.BackupOptions
	if id := in.RequestHeader().Get(callHeader); id != "" {
		defer s.restores.Delete(id)
		opts.Progress = func(done, total int64) { s.restores.Store(id, &pb.BackupProgress{Done: done, Total: total}) }
	}
	return replyAs[pb.BackupContents](s.s.Restore(ctx, &backupUpload{in: in}, opts))
}

func (s *backupServer) RestoreProgress(_ context.Context, r *connect.Request[pb.RestoreProgressRequest]) (*connect.Response[pb.BackupProgress], error) {
	value, _ := s.restores.Load(r.Msg.CallId)
	p, _ := value.(*pb.BackupProgress)
	return connect.NewResponse(&pb.BackupProgress{Done: p.GetDone(), Total: p.GetTotal()}), nil
}

// backupUpload needs no mark on its last message, since a backup has its own.
type backupUpload struct {
	in   *connect.ClientStream[pb.RestoreRequest]
	rest []byte
}

func (u *backupUpload) Read(p []byte) (int, error) {
	for len(u.rest) == 0 {
		if !u.in.Receive() {
			if err := u.in.Err(); err != nil && connect.CodeOf(err) == connect.CodeInvalidArgument {
				return 0, errcode.InvalidArgument.Default(err)
			}
			return 0, cmp.Or(u.in.Err(), io.EOF)
		}
		u.rest = u.in.Msg().Data
	}
	n := copy(p, u.rest)
	u.rest = u.rest[n:]
	return n, nil
}

// progressPoll is how often a client asks how far its restore has got. HTTP/1.1
// cannot stream both ways in one call.
const progressPoll = 250 * time.Millisecond

// Restore implements service.Service.
func (r *Client) Restore(ctx context.Context, from io.Reader, opts parsec.BackupOptions) (parsec.BackupContents, error) {
	ctx, cancel := context.WithCancel(ctx)
	var polling sync.WaitGroup
	defer polling.Wait()
	defer cancel()
	id, stream := rand.Text(), r.backups.Restore(ctx)
	stream.RequestHeader().Set("Authorization", r.authorization)
	stream.RequestHeader().Set(callHeader, id)
	buf := make([]byte, chunkBytes)
	for final := false; !final; {
		n, err := from.Read(buf)
		if final = errors.Is(err, io.EOF); err != nil && !final {
			cancel()
			_, _ = stream.CloseAndReceive()
			return parsec.BackupContents{}, fmt.Errorf("reading the backup: %w", err)
		}
		if stream.Send(&pb.RestoreRequest{Data: buf[:n]}) != nil {
			break // the reply says why
		}
	}
	polling.Go(func() {
		for opts.Progress != nil && work.Sleep(ctx, progressPoll) {
			if p, err := read(ctx, r, false, r.backups.RestoreProgress, &pb.RestoreProgressRequest{CallId: id}); err == nil {
				report(opts, p)
			}
		}
	})
	return convert[parsec.BackupContents](received(stream.CloseAndReceive()))
}
