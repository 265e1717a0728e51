package testserver

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
)

func TestAReplicaThatIsBehindLosesWritesThatDidNotWait(t *testing.T) {
	t.Parallel()
	g, ctx := RedisSentinel(t), t.Context()
	master := g.Master()
	var answered int64
	var counting sync.WaitGroup
	counting.Go(func() {
		for {
			n, err := ask(ctx, master, redis.NewIntCmd(ctx, "INCR", "count")).Result()
			if err != nil {
				return
			}
			answered = n
			time.Sleep(5 * time.Millisecond)
		}
	})
	g.FailoverBehind(200 * time.Millisecond)
	counting.Wait()
	kept, err := ask(ctx, g.Master(), redis.NewIntCmd(ctx, "INCRBY", "count", 0)).Result()
	if err != nil || kept >= answered {
		t.Errorf("the old master counted to %d, and the new one has %d (%v)", answered, kept, err)
	}
}

func TestAStandbyTakesOverWithWhatWasCommitted(t *testing.T) {
	t.Parallel()
	g := PostgresPair(t)
	exec := func(ctx context.Context, sql string) error {
		conn, err := pgx.Connect(ctx, g.URL)
		if err == nil {
			defer conn.Close(ctx)
			_, err = conn.Exec(ctx, sql)
		}
		return err
	}
	must(t, exec(t.Context(), "CREATE TABLE kept ()"))
	first := g.Master()
	g.Failover()
	if g.Master() == first {
		t.Fatal("the primary did not change")
	}
	// The commit returns only if the old primary is now a standby.
	must(t, exec(t.Context(), "INSERT INTO kept DEFAULT VALUES"))
	first.awaitSQL("SELECT pg_is_in_recovery() AND count(*) = 1 FROM kept")
}

func TestASlotMovesWithItsKeys(t *testing.T) {
	t.Parallel()
	g := RedisCluster(t, 0)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: g.Addrs})
	defer client.Close()
	must(t, client.MSet(t.Context(), "k", "kept", "{k}:beside", "too").Err())
	before := g.Master()
	moved := g.MoveSlots(0, "k")
	slices.Sort(moved)
	got := client.Get(t.Context(), "k")
	if !slices.Equal(moved, []string{"k", "{k}:beside"}) || g.Master() == before || got.Val() != "kept" {
		t.Errorf("moved %v from %s to %s, which says %v", moved, before.Addr, g.Master().Addr, got)
	}
}
