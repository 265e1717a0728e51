package redisdlq_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/test/testserver"
)

// earlierRules were in the manual of the first release, and must stay enough.
const earlierRules = `~parsec:dlq:* ~{parsec:dlq:* +@connection +@stream +@hash +@sortedset
	+eval +evalsha +exists +type +unlink +time +wait +info +cluster|slots +cluster|shards`

func TestACLInTheManual(t *testing.T) {
	t.Parallel()
	server := testserver.UnsharedRedis(t)
	checkACL(t, server.URL+"/1", server)
}

func TestACLInTheManualOnCluster(t *testing.T) {
	t.Parallel()
	cluster := testserver.RedisCluster(t, 0)
	checkACL(t, cluster.URL, cluster.Nodes...)
}

func checkACL(t *testing.T, url string, nodes ...*testserver.Server) {
	manual, err := os.ReadFile("../../docs/store-redis.md")
	check(t, err)
	rules := string(regexp.MustCompile(`ACL SETUSER parsec on >password (.*)`).FindSubmatch(manual)[1])

	ctx := t.Context()
	for user, rules := range map[string]string{"parsec": rules, "earlier": earlierRules} {
		line := []any{"acl", "setuser", user, "on", ">hunter2"}
		for rule := range strings.FieldsSeq(rules) {
			line = append(line, rule)
		}
		for _, node := range nodes {
			admin := connect(t, node.URL)
			check(t, admin.Do(ctx, line...).Err())
			check(t, admin.FlushAll(ctx).Err())
		}
		useEverything(t, strings.Replace(url, "://", "://"+user+":hunter2@", 1)+"?client_name=shop")
	}
	for _, node := range nodes {
		for _, refusal := range connect(t, node.URL).ACLLog(ctx, 10).Val() {
			t.Errorf("%s was refused %s", refusal.Username, refusal.Object)
		}
	}

	admin := connect(t, nodes[0].URL)
	for _, command := range [][]any{
		{"client", "pause", 1}, {"client", "kill", "id", 1}, {"client", "list"}, {"client", "unblock", 1}, {"flushall"}, {"keys", "*"},
		{"config", "get", "*"}, {"script", "flush"}, {"xtrim", stream, "maxlen", 0}, {"hget", "another:key", "f"},
	} {
		if answer, err := admin.ACLDryRun(ctx, "parsec", command...).Result(); err != nil || answer == "OK" {
			t.Errorf("the user may run %v: %v", command, err)
		}
	}
}

func useEverything(t *testing.T, url string) {
	s := open(t, url)
	ids := add(t, s, request(2, 1))
	failReplay(t, s, ids[0])
	stats, err := s.Stat(t.Context(), "")
	if err != nil || strings.Contains(fmt.Sprint(stats), "hunter2") {
		t.Errorf("Stat = %v, %v", stats, err)
	}
	_, err = s.Format1Due(t.Context(), sinkName, ids)
	check(t, err)
	check(t, s.Remove(t.Context(), dlq.RemoveRequest{Sink: sinkName, Lineages: ids[:1]}))
	wantLog(t, s, ids[1])
	o := openOutbox(t, url+"&wait_replicas=0")
	settle(t, o, removal(fill(t, o)[:9]...))
	view(t, o)
	_, _, err = o.Uniques(t.Context(), outbox.UniquesRequest{Add: []outbox.Unique{{Until: 1}}, Limit: 1})
	check(t, err)
}
