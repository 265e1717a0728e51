package redisreplica

import (
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Info holds the fields of a server's answer to INFO.
type Info map[string]string

// ParseInfo reads an answer to INFO.
func ParseInfo(text string) Info {
	fields := Info{}
	for line := range strings.Lines(text) {
		if name, value, found := strings.Cut(strings.TrimSpace(line), ":"); found {
			fields[name] = value
		}
	}
	return fields
}

// IsSentinel reports whether the server is a Sentinel, of Redis or of Valkey.
func (i Info) IsSentinel() bool {
	return i["redis_mode"] == "sentinel" || i["server_mode"] == "sentinel"
}

// InfoRefused reports whether err means that the server hides INFO from this user.
func InfoRefused(err error) bool {
	return err != nil && (redis.IsPermissionError(err) || redis.HasErrorPrefix(err, "unknown command"))
}

// replication is how far a master and its connected replicas have got.
type replication struct {
	demoted  bool
	doubted  bool   // a replica has just left, and may be the master by now
	id       string // offsets compare only under one id
	offset   int64
	replicas []int64 // the offsets of those that are online
	listed   []replica
}

type replica struct {
	address string
	online  bool // one that is still being sent its first copy cannot take over
}

func (r replica) sameAddress(other replica) bool { return r.address == other.address }

func parseReplication(text string) replication {
	info := ParseInfo(text)
	state := replication{demoted: info["role"] == "slave", id: info["master_replid"]}
	state.offset, _ = strconv.ParseInt(info["master_repl_offset"], 10, 64)
	for i := 0; ; i++ {
		line, listed := info["slave"+strconv.Itoa(i)]
		if !listed {
			return state
		}
		address, rest, _ := strings.Cut(line, ",state=")
		online := strings.HasPrefix(rest, "online")
		state.listed = append(state.listed, replica{address, online})
		if online {
			_, rest, _ = strings.Cut(rest, "offset=")
			digits, _, _ := strings.Cut(rest, ",")
			offset, _ := strconv.ParseInt(digits, 10, 64)
			state.replicas = append(state.replicas, offset)
		}
	}
}

// reached counts the replicas that have everything up to offset.
func (r replication) reached(offset int64) (n int) {
	for _, has := range r.replicas {
		if has >= offset {
			n++
		}
	}
	return n
}
