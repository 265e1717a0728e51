package redisreplica

import "time"

const (
	// briefDoubt follows the loss of one replica. A Sentinel takes a second or two to tell
	// its clients of a promotion. It is less than the 5 s that an outbox's heartbeat has.
	briefDoubt = 4 * time.Second
	// longDoubt follows the loss of another meanwhile. The Sentinel that moves the other replicas
	// says nothing until they have synced, but the old master is demoted in about ten seconds.
	longDoubt = 15 * time.Second
	doubtPoll = 25 * time.Millisecond
)

// doubt is the time in which a master confirms no write, because a replica has
// left it and may have been promoted.
type doubt struct {
	until time.Time
	// The master had so many replicas before the doubt, and when it was last asked.
	before, last int
}

// after returns the doubt once the master has said how many replicas it has.
func (d doubt) after(replicas int, now time.Time) doubt {
	switch lasts := now.Before(d.until); {
	case replicas < d.last && lasts:
		return doubt{now.Add(longDoubt), d.before, replicas}
	case replicas < d.last-1:
		return doubt{now.Add(longDoubt), d.last, replicas}
	case replicas < d.last:
		return doubt{now.Add(briefDoubt), d.last, replicas}
	case replicas < d.before && lasts:
		return doubt{d.until, d.before, replicas}
	}
	return doubt{last: replicas}
}
