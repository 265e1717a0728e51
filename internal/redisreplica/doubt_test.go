package redisreplica

import (
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"
)

// listing is a master's answer to INFO, with a replica for each letter. A capital is online.
func listing(letters string) string {
	var text strings.Builder
	for i, letter := range letters {
		state := "wait_bgsave"
		if unicode.IsUpper(letter) {
			state = "online"
		}
		fmt.Fprintf(&text, "slave%d:ip=127.0.0.1,port=%d,state=%s,offset=14,lag=0\r\n", i, unicode.ToLower(letter), state)
	}
	return text.String()
}

func TestDoubt(t *testing.T) {
	// Each story has the replicas for each second, and a # for each second of doubt.
	for name, story := range map[string]struct{ replicas, want string }{
		"replicas join":                {",a,A,AB", ""},
		"one leaves":                   {"A,", ".####"},
		"one of two leaves":            {"AB,B", ".####"},
		"it comes back":                {"A,,a", ".#"},
		"another takes its place":      {"Ab,B", ".####"},
		"a copy is taken":              {"A,Ab,A", ""},
		"another follows it":           {"AB,B,", ".################"},
		"a syncing one follows it":     {"Ab,b,", ".###############"},
		"two leave at once":            {"AB,", ".###############"},
		"two at one address":           {"AA,A", ".####"},
		"one stays away and one flaps": {"AB," + strings.Repeat(",B,", 9) + ",B", ".###############.#.#"},
		"one at a shared address":      {"Aa,a", ".####"},
		"another died nearly long ago": {"AB," + strings.Repeat("A,", 55), ".####" + strings.Repeat(".", 51) + "###############"},
		"another has lately died":      {"AB,A,A,A,A,A,A,", ".####..###############"},
		"another died long ago":        {"AB," + strings.Repeat("A,", 60), ".####" + strings.Repeat(".", 56) + "####"},
	} {
		var d doubt
		var got strings.Builder
		replicas := strings.Split(story.replicas, ",")
		for second := range len(replicas) + 20 {
			now, mark := time.Unix(int64(second), 0), "."
			d.learn(parseReplication(listing(replicas[min(second, len(replicas)-1)])).listed, now)
			if d.holds(now) {
				mark = "#"
			}
			got.WriteString(mark)
		}
		if got := strings.TrimRight(got.String(), "."); got != story.want {
			t.Errorf("%s: the doubt is %s, want %s", name, got, story.want)
		}
	}
}
