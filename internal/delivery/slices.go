package delivery

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/parsec/parsec/outbox"
)

// A sink is cut into slices, each leased to one process. A tenant's lanes are
// in neighbouring slices, and neighbours go to different processes.
const (
	sliceCount = 64
	// minRateShare is the least rate worth giving a process. With less, the first
	// sends of several processes would together be a burst that breaks the limit.
	minRateShare = 10
)

// sliceSet has a bit for each slice.
type sliceSet uint64

// firstSlice returns the slice of a tenant's part 0.
func firstSlice(tenant string) uint8 {
	return uint8(xxhash.Sum64String(tenant)%(sliceCount/outbox.Parts)) * outbox.Parts
}

func (s sliceSet) has(slice uint8) bool { return s>>slice&1 != 0 }

// parts returns a bit for each of a tenant's parts that is in the set.
func (s sliceSet) parts(first uint8) uint8 { return uint8(s>>first) & (1<<outbox.Parts - 1) }

// sinkLeases says which process has what of a sink. A process changes only its
// own lease, and takes only what the others have let go.
type sinkLeases struct {
	Holders map[string]lease `json:"holders"`
	// Crashed are the slices whose last holder died, and that nobody has taken since.
	Crashed sliceSet `json:"crashed,omitempty"`
}

type lease struct {
	Slices sliceSet `json:"slices"`
	// Crashed are those of them that were taken from a dead process.
	Crashed sliceSet `json:"crashed,omitempty"`
	// Rate and Slots are its shares of the sink's rate and concurrency.
	Rate  float64 `json:"rate,omitempty"`
	Slots int     `json:"slots,omitempty"`
	usage
}

// usage is what a process says of its own sending.
type usage struct {
	// NeedsRate and NeedsSlots are the shares that would be enough for it.
	NeedsRate  float64 `json:"needs_rate,omitempty"`
	NeedsSlots float64 `json:"needs_slots,omitempty"`
	// Handed has the rows that it is still sending from slices that it has let go.
	Handed []int64 `json:"handed,omitempty"`
	// inFlight is not stored.
	inFlight int
}

// within returns the part of l that want also has.
func (l lease) within(want lease) lease {
	return lease{Slices: l.Slices & want.Slices, Crashed: l.Crashed, Rate: min(l.Rate, want.Rate), Slots: min(l.Slots, want.Slots)}
}

// without returns a copy that lacks the leases of dead processes.
func (s sinkLeases) without(dead func(id string) bool) sinkLeases {
	next := sinkLeases{Holders: map[string]lease{}, Crashed: s.Crashed}
	for id, l := range s.Holders {
		if dead(id) {
			next.Crashed |= l.Slices
		} else {
			next.Holders[id] = l
		}
	}
	return next
}

// handedOver returns the rows that other processes are still sending.
func (s sinkLeases) handedOver(self string) map[int64]bool {
	var rows map[int64]bool
	for id, l := range s.Holders {
		for _, seq := range l.Handed {
			if rows == nil {
				rows = map[int64]bool{}
			}
			if id != self {
				rows[seq] = true
			}
		}
	}
	return rows
}

func (r *Route) sharing() sharing {
	limits := r.Guard.limits
	s := sharing{Processes: sliceCount, WholeTenants: r.TenantRate > 0}
	if s.WholeTenants {
		s.Processes /= outbox.Parts
	}
	if limits.Concurrency > 0 {
		s.Processes = min(s.Processes, limits.Concurrency)
	}
	if limits.Rate > 0 {
		s.Processes = int(max(1, min(float64(s.Processes), limits.Rate/minRateShare)))
	}
	return s
}

func (r *Route) settings() sinkSettings {
	return sinkSettings{Routes: r.Guard.Routes(), UniqueFor: r.UniqueFor, MaxAge: r.Policy.MaxAge}
}

// target returns the fair share of one process. Every process works out the same division.
func (s sinkLeases) target(self, sinkName string, route *Route, processes map[string]process) (want lease) {
	var members []string
	rule := sharing{Processes: sliceCount}
	for id, p := range processes {
		if theirs, ok := p.Sinks[sinkName]; ok {
			members = append(members, id)
			rule = sharing{max(1, min(rule.Processes, theirs.Processes)), rule.WholeTenants || theirs.WholeTenants}
		}
	}
	// Each sink ranks the processes its own way, so those that take only one are spread out.
	slices.SortFunc(members, func(a, b string) int {
		return cmp.Or(cmp.Compare(xxhash.Sum64String(sinkName+a), xxhash.Sum64String(sinkName+b)), cmp.Compare(a, b))
	})
	members = members[:min(len(members), rule.Processes)]
	place := slices.Index(members, self)
	if place < 0 || route == nil {
		return want
	}
	for slice := range sliceCount {
		turn := slice
		if rule.WholeTenants {
			turn /= outbox.Parts
		}
		if turn%len(members) == place {
			want.Slices |= 1 << slice
		}
	}
	rates, slots := make([]float64, len(members)), make([]float64, len(members))
	for i, id := range members {
		rates[i], slots[i] = s.Holders[id].NeedsRate, max(s.Holders[id].NeedsSlots, 1)
	}
	limits := route.Guard.limits
	want.Rate = divide(limits.Rate, rates)[place]
	before := 1e-6 // rounding sums, and not shares, makes whole shares that add up
	shares := divide(float64(limits.Concurrency), slots)
	for _, share := range shares[:place] {
		before += share
	}
	want.Slots = int(before+shares[place]) - int(before)
	return want
}

// divide gives each what it needs, as far as an equal share goes, and spreads what is left.
func divide(total float64, needs []float64) []float64 {
	order := make([]int, len(needs))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(needs[a], needs[b]) })
	shares := make([]float64, len(needs))
	for done, i := range order {
		shares[i] = min(needs[i], total/float64(len(needs)-done))
		total -= shares[i]
	}
	for i := range shares {
		shares[i] += total / float64(len(needs))
	}
	return shares
}

// claim sets a process's lease to what it wants, as far as the others have let that go.
func (s *sinkLeases) claim(self string, want lease, use usage, route *Route) {
	held := s.Holders[self]
	delete(s.Holders, self)
	var limits Limits
	if route != nil {
		limits = route.Guard.limits
	}
	crumb := limits.Rate / 10_000
	for _, other := range s.Holders {
		want.Slices &^= other.Slices
		limits.Rate -= other.Rate
		limits.Concurrency -= other.Slots
	}
	want.Crashed = (held.Crashed | s.Crashed) & want.Slices
	s.Crashed &^= want.Slices
	if want.Rate = min(want.Rate, limits.Rate); want.Rate < crumb {
		want.Rate = 0 // what rounding leaves over is no share
	}
	// A slot is let go only once its send has ended.
	want.Slots = max(0, min(want.Slots, limits.Concurrency), min(held.Slots, use.inFlight))
	want.usage, want.inFlight = use, 0
	if math.Abs(want.Rate-held.Rate) < 1e-9*held.Rate {
		want.Rate = held.Rate // the sum above depends on the order of the map
	}
	if want.Slices != 0 || want.Slots != 0 || len(want.Handed) > 0 {
		s.Holders[self] = want
	}
}

// write returns a write that replaces the given version. The entry outlasts a
// restart, so that the next process knows of a crash.
func (s sinkLeases) write(sinkName string, version int64) outbox.Write {
	var ttl time.Duration
	if len(s.Holders) == 0 && s.Crashed == 0 {
		ttl = removalTTL
	}
	w := set(entryName(leaseEntry, sinkName), s, ttl)
	w.Version = version
	return w
}
