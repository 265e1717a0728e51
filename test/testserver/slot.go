package testserver

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// MoveSlot hands the slot of key to another master of a cluster, by the steps of
// a resharding, and returns the keys that moved. They go one at a time, each
// after a pause, so that clients meet a slot that is on two nodes.
func (g *Group) MoveSlot(key string, pause time.Duration) (moved []string) {
	tb, ctx := g.Nodes[0].tb, context.Background()
	tb.Helper()
	slot, err := ask(ctx, g.Nodes[0], redis.NewIntCmd(ctx, "CLUSTER", "KEYSLOT", key)).Result()
	must(tb, err)
	masters := slices.DeleteFunc(slices.Clone(g.Nodes), func(s *Server) bool { return !s.isMaster() })
	owner := slices.IndexFunc(masters, func(s *Server) bool { return s.ownerOf(slot) == s.Addr })
	masters = slices.Concat(masters[owner:], masters[:owner])
	source, target := masters[0], masters[1]

	target.tell("CLUSTER", "SETSLOT", slot, "IMPORTING", source.clusterID())
	source.tell("CLUSTER", "SETSLOT", slot, "MIGRATING", target.clusterID())
	for {
		time.Sleep(pause)
		next, err := ask(ctx, source, redis.NewStringSliceCmd(ctx, "CLUSTER", "GETKEYSINSLOT", slot, 1)).Result()
		must(tb, err)
		if len(next) == 0 {
			break
		}
		source.tell("MIGRATE", loopback, target.port, next[0], 0, patience.Milliseconds())
		moved = append(moved, next[0])
	}
	for _, master := range slices.Concat([]*Server{target, source}, masters[2:]) {
		master.tell("CLUSTER", "SETSLOT", slot, "NODE", target.clusterID())
	}
	// A replica that had not heard would claim the wrong slots in a failover.
	for _, node := range g.Nodes {
		await(tb, node.Addr+" to learn of the move", func(context.Context) error {
			if owner := node.ownerOf(slot); owner != target.Addr {
				return fmt.Errorf("it gives slot %d to %s", slot, owner)
			}
			return nil
		})
	}
	return moved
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
