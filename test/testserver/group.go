package testserver

import (
	"context"
	"crypto/sha1"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// failureMillis is how long a node must be silent to count as dead: longer than
// a busy machine starves it.
const failureMillis = "3000"

// Group is a set of servers that fail over to one another.
type Group struct {
	URL        string
	Addrs      []string  // what a client connects to: the sentinels, a cluster's first masters, or both of a pair
	MasterName string    // Sentinel only
	Nodes      []*Server // the servers that hold data, the first masters before their replicas

	master   func() *Server
	failover func(lag time.Duration)
}

// Failover kills the master, waits until its replica has taken over, restarts it,
// and waits until it is a replica that could take over in turn. Writes not yet
// replicated are lost.
func (g *Group) Failover() { g.failover(0) }

// FailoverBehind is Failover to a replica that has missed the master's last
// writes: those of at least lag, and at least one, which somebody must make.
// On loopback a replica otherwise has them all, whether or not they waited for it.
func (g *Group) FailoverBehind(lag time.Duration) { g.failover(lag) }

// Master returns the server that takes writes. In a cluster it is the master with the most keys.
func (g *Group) Master() *Server { return g.master() }

// RedisSentinel starts a master, a replica and three sentinels. The extra
// redis-server arguments go to master and replica, and must not set a password.
func RedisSentinel(tb TB, args ...string) *Group {
	tb.Helper()
	master, replica := OwnRedis(tb, args...), newLocal(tb, "redis-server")
	replica.startRedis(replicaOf(master), args)
	replica.awaitLink()
	g := &Group{MasterName: "parsec", Nodes: []*Server{master, replica}}

	sentinels := []*Server{newLocal(tb, "redis-server"), newLocal(tb, "redis-server"), newLocal(tb, "redis-server")}
	for _, s := range sentinels {
		s.startRedis(sentinelConfig(g.MasterName, master, s, sentinels), []string{"--sentinel"})
		g.Addrs = append(g.Addrs, s.Addr)
	}
	g.URL = "redis+sentinel://" + strings.Join(g.Addrs, ",") + "/" + g.MasterName
	awaitAll := func(want, query string) {
		for _, s := range sentinels {
			s.awaitReply(want, "SENTINEL", query, g.MasterName)
		}
	}
	awaitReplica := func() {
		awaitAll("flags slave link-pending-commands", "REPLICAS")
		awaitAll("master-link-status ok", "REPLICAS")
	}
	awaitReplica()

	g.master = func() *Server { return fullestMaster(g.Nodes) }
	g.failover = func(lag time.Duration) {
		tb.Helper()
		if !master.isMaster() {
			master, replica = replica, master
		}
		master.killAhead(g.Nodes, lag)
		awaitAll(loopback+" "+replica.port, "GET-MASTER-ADDR-BY-NAME")
		// Left alone, it would come back as a second master for some seconds.
		config, err := os.ReadFile(filepath.Join(master.dir, redisConfig))
		must(tb, err)
		master.writeFile(redisConfig, string(config)+replicaOf(replica))
		master.Restart()
		master.awaitLink()
		awaitReplica()
	}
	return g
}

func replicaOf(master *Server) string {
	return fmt.Sprintf("\nreplicaof %s %s\n", loopback, master.port)
}

// sentinelConfig introduces the sentinels, which saves their finding each other.
func sentinelConfig(name string, master, self *Server, all []*Server) string {
	lines := []string{
		fmt.Sprintf("sentinel monitor %s %s %s 2", name, loopback, master.port),
		fmt.Sprintf("sentinel down-after-milliseconds %s %s", name, failureMillis),
		fmt.Sprintf("sentinel failover-timeout %s 5000", name),
	}
	for _, s := range all {
		id := sha1.Sum([]byte(s.Addr))
		if s == self {
			lines = append(lines, fmt.Sprintf("sentinel myid %x", id))
		} else {
			lines = append(lines, fmt.Sprintf("sentinel known-sentinel %s %s %s %x", name, loopback, s.port, id))
		}
	}
	return strings.Join(lines, "\n") + "\n"
}

// RedisCluster starts three masters with the given number of replicas each. The
// extra redis-server arguments go to every node, and must not set a password.
func RedisCluster(tb TB, replicas int, args ...string) *Group {
	tb.Helper()
	const masters, slots = 3, 16384
	timeout := failureMillis
	if replicas == 0 {
		timeout = "15000" // Nobody could take over, so haste only risks a false alarm.
	}
	g := &Group{}
	var busPorts []string
	for i := range masters * (1 + replicas) {
		bus := reservePort(tb)
		node := OwnRedis(tb, append([]string{
			"--cluster-enabled", "yes", "--cluster-port", bus,
			"--cluster-node-timeout", timeout, "--cluster-replica-validity-factor", "0",
		}, args...)...)
		node.tell("CLUSTER", "SET-CONFIG-EPOCH", i+1)
		if i < masters {
			node.tell("CLUSTER", "ADDSLOTSRANGE", i*slots/masters, (i+1)*slots/masters-1)
			g.Addrs = append(g.Addrs, node.Addr)
		}
		for j, earlier := range g.Nodes {
			node.tell("CLUSTER", "MEET", loopback, earlier.port, busPorts[j])
		}
		g.Nodes, busPorts = append(g.Nodes, node), append(busPorts, bus)
	}
	g.URL = "redis+cluster://" + strings.Join(g.Addrs, ",")
	for i, node := range g.Nodes[masters:] {
		await(tb, "a replica to learn of its master", func(ctx context.Context) error {
			return ask(ctx, node, redis.NewCmd(ctx, "CLUSTER", "REPLICATE", g.Nodes[i%masters].clusterID())).Err()
		})
	}
	awaitCluster(tb, g.Nodes)

	g.master = func() *Server { return fullestMaster(g.Nodes) }
	g.failover = func(lag time.Duration) {
		tb.Helper()
		if replicas == 0 {
			tb.Fatalf("testserver: a cluster without replicas cannot fail over")
		}
		victim := g.Master()
		victim.killAhead(g.Nodes, lag)
		awaitCluster(tb, slices.DeleteFunc(slices.Clone(g.Nodes), func(s *Server) bool { return s == victim }))
		victim.Restart()
		victim.awaitLink()
		awaitCluster(tb, g.Nodes)
	}
	return g
}

// awaitCluster waits until the nodes all say that they, and no others, serve the slots.
func awaitCluster(tb TB, nodes []*Server) {
	tb.Helper()
	want := make([]string, len(nodes))
	for i, node := range nodes {
		want[i] = node.Addr
	}
	slices.Sort(want)
	for _, node := range nodes {
		await(tb, node.Addr+" to know the cluster", func(ctx context.Context) error {
			ranges, err := ask(ctx, node, redis.NewClusterSlotsCmd(ctx, "CLUSTER", "SLOTS")).Result()
			var serving []string
			for _, r := range ranges {
				for _, n := range r.Nodes {
					serving = append(serving, n.Addr)
				}
			}
			slices.Sort(serving)
			if serving = slices.Compact(serving); err == nil && !slices.Equal(serving, want) {
				err = fmt.Errorf("it lists %v, not %v", serving, want)
			}
			return err
		})
		node.awaitReply("cluster_state:ok", "CLUSTER", "INFO")
	}
}

func fullestMaster(nodes []*Server) (fullest *Server) {
	ctx, most := context.Background(), int64(-1)
	for _, node := range nodes {
		if keys := ask(ctx, node, redis.NewIntCmd(ctx, "DBSIZE")).Val(); node.isMaster() && keys > most {
			fullest, most = node, keys
		}
	}
	return fullest
}

// killAhead kills a master. With a lag, its replicas among nodes stay connected
// but apply nothing for that long, and then drop what they were sent.
func (s *Server) killAhead(nodes []*Server, lag time.Duration) {
	s.tb.Helper()
	replicas := slices.DeleteFunc(slices.Clone(nodes), func(node *Server) bool { return lag == 0 || node.replication("master_port") != s.port })
	for _, replica := range replicas {
		replica.tell("CLIENT", "PAUSE", patience.Milliseconds(), "WRITE")
	}
	time.Sleep(lag)
	for _, replica := range replicas {
		replica.awaitReply("b db=", "CLIENT", "LIST", "TYPE", "master") // its last flag says that a write blocks it
	}
	s.Kill()
	for _, replica := range replicas {
		replica.tell("CLIENT", "KILL", "TYPE", "master")
		replica.tell("CLIENT", "UNPAUSE")
	}
}

// replication returns a field of INFO replication.
func (s *Server) replication(field string) string {
	s.tb.Helper()
	ctx := context.Background()
	info := ask(ctx, s, redis.NewInfoCmd(ctx, "INFO", "replication"))
	must(s.tb, info.Err())
	return info.Item("Replication", field)
}

func (s *Server) isMaster() bool { return s.replication("role") == "master" }

func (s *Server) awaitLink() {
	s.tb.Helper()
	s.awaitReply("master_link_status:up", "INFO", "replication")
}
