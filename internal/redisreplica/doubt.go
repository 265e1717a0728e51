package redisreplica

import (
	"slices"
	"time"
)

const (
	// briefDoubt follows the loss of a replica. A Sentinel takes a second or two to tell
	// its clients of a promotion. It is less than the 5 s that an outbox's heartbeat has.
	briefDoubt = 4 * time.Second
	// longDoubt applies while another is gone too. The Sentinel that moves the other replicas says
	// nothing until each has synced or counts as down, but the old master is demoted in about ten seconds.
	longDoubt = 15 * time.Second
	// missedFor is how long a replica that is gone may not yet count as down: 30 s by Sentinel's default.
	missedFor = time.Minute
	doubtPoll = 25 * time.Millisecond
)

// doubt says when a master confirms no write, because a replica has left it and
// may have been promoted.
type doubt struct {
	listed []replica
	gone   []departure // oldest first
}

type departure struct {
	replica
	noticed time.Time
}

// learn takes in the replicas that the master lists now. Several may have one address, as behind a proxy.
func (d *doubt) learn(listed []replica, now time.Time) {
	joined := slices.Clone(listed)
	for _, before := range d.listed {
		if i := slices.IndexFunc(joined, before.sameAddress); i >= 0 {
			joined = slices.Delete(joined, i, i+1)
		} else {
			d.gone = append(d.gone, departure{before, now})
		}
	}
	d.gone = slices.DeleteFunc(d.gone, func(g departure) bool { return now.Sub(g.noticed) >= missedFor })
	for _, r := range joined {
		if i := slices.IndexFunc(d.gone, func(g departure) bool { return g.sameAddress(r) }); i >= 0 {
			d.gone = slices.Delete(d.gone, i, i+1)
		}
	}
	d.listed = listed
}

func (d *doubt) holds(now time.Time) bool {
	lasts := briefDoubt
	if len(d.gone) > 1 {
		lasts = longDoubt
	}
	return slices.ContainsFunc(d.gone, func(g departure) bool { return g.online && now.Sub(g.noticed) < lasts })
}
