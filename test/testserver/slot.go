package testserver

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// MoveSlots reshards a cluster: a master that lacks the slot of the first key gets
// those of all the keys. It returns what moved with them. That goes one key at a
// time, each after a pause, so that clients meet a slot that is on two nodes.
func (g *Group) MoveSlots(pause time.Duration, keys ...string) (moved []string) {
	tb, ctx := g.Nodes[0].tb, context.Background()
	tb.Helper()
	masters := slices.DeleteFunc(slices.Clone(g.Nodes), func(s *Server) bool { return !s.isMaster() })
	var target *Server
	var slots []int64
	for _, key := range keys {
		slot, err := ask(ctx, masters[0], redis.NewIntCmd(ctx, "CLUSTER", "KEYSLOT", key)).Result()
		must(tb, err)
		owner := slices.IndexFunc(masters, func(s *Server) bool { return s.ownerOf(slot) == s.Addr })
		if target = cmp.Or(target, masters[(owner+1)%len(masters)]); target == masters[owner] {
			continue
		}
		moved, slots = append(moved, masters[owner].migrate(slot, target, pause)...), append(slots, slot)
		for _, master := range slices.Concat([]*Server{target}, masters) {
			master.tell("CLUSTER", "SETSLOT", slot, "NODE", target.clusterID())
		}
	}
	// A replica that had not heard would claim the wrong slots in a failover.
	for _, node := range g.Nodes {
		await(tb, node.Addr+" to learn of the move", func(context.Context) error {
			for _, slot := range slots {
				if owner := node.ownerOf(slot); owner != target.Addr {
					return fmt.Errorf("it gives slot %d to %s", slot, owner)
				}
			}
			return nil
		})
	}
	return moved
}

// migrate sends the keys of one of the server's slots to target, and returns them.
func (s *Server) migrate(slot int64, target *Server, pause time.Duration) (moved []string) {
	s.tb.Helper()
	target.tell("CLUSTER", "SETSLOT", slot, "IMPORTING", s.clusterID())
	s.tell("CLUSTER", "SETSLOT", slot, "MIGRATING", target.clusterID())
	for ctx := context.Background(); ; {
		time.Sleep(pause)
		next, err := ask(ctx, s, redis.NewStringSliceCmd(ctx, "CLUSTER", "GETKEYSINSLOT", slot, 1)).Result()
		must(s.tb, err)
		if len(next) == 0 {
			return moved
		}
		s.tell("MIGRATE", loopback, target.port, next[0], 0, patience.Milliseconds())
		moved = append(moved, next[0])
	}
}

// ownerOf returns the address of the master that has a slot, as far as s knows.
func (s *Server) ownerOf(slot int64) string {
	s.tb.Helper()
	ctx := context.Background()
	ranges, err := ask(ctx, s, redis.NewClusterSlotsCmd(ctx, "CLUSTER", "SLOTS")).Result()
	must(s.tb, err)
	for _, r := range ranges {
		if int64(r.Start) <= slot && slot <= int64(r.End) {
			return r.Nodes[0].Addr
		}
	}
	return ""
}

func (s *Server) clusterID() string {
	s.tb.Helper()
	ctx := context.Background()
	id, err := ask(ctx, s, redis.NewStringCmd(ctx, "CLUSTER", "MYID")).Result()
	must(s.tb, err)
	return id
}
