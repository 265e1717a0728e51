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
	lasts   time.Duration
}

// learn takes in the replicas that the master lists now. Several may have one address, as behind a proxy.
func (d *doubt) learn(listed []replica, now time.Time) {
	left, joined := unpaired(d.listed, listed, func(a, b replica) bool { return a == b })
	left, joined = unpaired(left, joined, replica.sameAddress)
	d.listed = listed

	d.gone = slices.DeleteFunc(d.gone, func(g departure) bool { return now.Sub(g.noticed) >= missedFor })
	d.gone, _ = unpaired(d.gone, joined, departure.sameAddress)
	for _, r := range left {
		d.gone = append(d.gone, departure{r, now, briefDoubt})
	}
	if len(d.gone) > 1 {
		for i := range d.gone {
			d.gone[i].lasts = longDoubt
		}
	}
}

func (d *doubt) holds(now time.Time) bool {
	return slices.ContainsFunc(d.gone, func(g departure) bool { return g.online && now.Sub(g.noticed) < g.lasts })
}

// unpaired pairs off the elements that match, and returns the rest of each list.
func unpaired[A, B any](as []A, bs []B, match func(A, B) bool) (restA []A, restB []B) {
	restB = slices.Clone(bs)
	for _, a := range as {
		if i := slices.IndexFunc(restB, func(b B) bool { return match(a, b) }); i >= 0 {
			restB = slices.Delete(restB, i, i+1)
		} else {
			restA = append(restA, a)
		}
	}
	return restA, restB
}
