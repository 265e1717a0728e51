package redisdlq

import (
	"context"
	"fmt"

	"github.com/parsec/parsec/dlq"
)

// Lease implements [dlq.Store]. It does not wait for replicas.
func (s *Store) Lease(ctx context.Context, req dlq.LeaseRequest) ([]dlq.Grant, error) {
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	reply, err := s.conn.do(ctx, s.scripts.lease.call(ctx, s.keys(req.Sink), appendIDs([]any{req.Holder, req.TTL.Microseconds()}, req.IDs)...))
	if err != nil {
		return nil, s.failed(ctx, fmt.Sprintf("leasing items of sink %q", req.Sink), err)
	}
	return readGrants(req.Sink, reply), nil
}

// Settle implements [dlq.Store]. It waits for replicas unless it only renews leases.
func (s *Store) Settle(ctx context.Context, req dlq.SettleRequest) (lost []dlq.ID, err error) {
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	keys, lasting := s.keys(req.Sink), false
	line := append(s.scripts.settle.head(keys, 1+4*len(req.Changes)), req.Holder)
	for _, c := range req.Changes {
		line = append(line, c.Lineage.String(), c.Release, c.For.Microseconds(), string(c.Note))
		lasting = lasting || c.Release || len(c.Note) > 0
	}
	var reply any
	if settle := s.scripts.settle.callWith(ctx, line); lasting {
		reply, err = s.conn.write(ctx, keys[streamKey], settle)
	} else {
		reply, err = s.conn.do(ctx, settle)
	}
	if err != nil {
		return nil, s.failed(ctx, fmt.Sprintf("settling leases of sink %q", req.Sink), err)
	}
	for _, lineage := range list(reply) {
		id, _ := dlq.ParseID(text(lineage)) // one of those just sent
		lost = append(lost, id)
	}
	return lost, nil
}

// Remove implements [dlq.Store].
func (s *Store) Remove(ctx context.Context, req dlq.RemoveRequest) error {
	if err := s.ready(ctx); err != nil {
		return err
	}
	keys, remove := s.keys(req.Sink), s.scripts.remove
	line := append(remove.head(keys, 2+len(req.IDs)+len(req.Lineages)), req.Trim, len(req.IDs))
	line = appendIDs(appendIDs(line, req.IDs), req.Lineages)
	if _, err := s.conn.write(ctx, keys[streamKey], remove.callWith(ctx, line)); err != nil {
		return s.failed(ctx, fmt.Sprintf("removing items of sink %q", req.Sink), err)
	}
	return nil
}
