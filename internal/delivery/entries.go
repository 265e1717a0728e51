package delivery

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/parsec/parsec/outbox"
)

// The processes that share an outbox agree through its entries. An entry's name
// starts with its kind, and its value is JSON, or empty once it has been removed.
const (
	processEntry    = 'p' // + the process's id: process
	leaseEntry      = 'l' // + sink: sinkLeases
	settingsEntry   = 's' // + sink: sinkSettings
	historyEntry    = 'h' // History
	pauseEntry      = 'x' // + sink, and for one tenant a NUL and the tenant: Pause
	troubleEntry    = 't' // + sink, a NUL and the tenant: Trouble
	changeEntry     = 'c' // + a random id: change
	suspensionEntry = 'r' // Suspension
	fillEntry       = 'f' // no value: the lease of a restore or migration
)

// removalTTL is how long a removed entry stays, for other processes to learn of
// it. One that has not heard from the store for half as long reads all anew.
const removalTTL = time.Minute

func entryName(kind byte, parts ...string) string { return string(kind) + strings.Join(parts, "\x00") }

// process is the heartbeat of a process that sends.
type process struct {
	// Lease is how long it lasts, even if the store's clock is set back meanwhile.
	Lease time.Duration      `json:"lease"`
	Sinks map[string]sharing `json:"sinks"`
	// Heeded is the version of the latest change or pause that it has acted on.
	Heeded int64 `json:"heeded"`
	// Sending has the rows whose sends have lasted long enough to be worth showing.
	Sending []int64 `json:"sending,omitempty"`
}

// sharing is how a process's limits let a sink be divided.
type sharing struct {
	Processes int `json:"processes"`
	// WholeTenants keeps each tenant in one process, which alone applies its rate.
	WholeTenants bool `json:"whole_tenants,omitempty"`
}

// sinkSettings is what a process without the sink needs to enqueue for it.
type sinkSettings struct {
	Routes    bool          `json:"routes,omitempty"`
	UniqueFor time.Duration `json:"unique_for,omitempty"`
	MaxAge    time.Duration `json:"max_age"`
}

// Pause is an operator's pause of a sink or a tenant or, for as long as ages
// run from it, the resume that followed.
type Pause struct {
	Paused bool        `json:"paused"`
	At     outbox.Time `json:"at"`
}

// Trouble is the state of a receiver that is down or throttled.
type Trouble struct {
	Down bool `json:"down,omitempty"`
	// Probes counts those that have failed, and Prober is the process that is making one.
	Probes    int         `json:"probes,omitempty"`
	NextProbe outbox.Time `json:"next_probe,omitempty"`
	Prober    string      `json:"prober,omitempty"`
	// Until is when the receiver's latest request for a pause runs out.
	Until     outbox.Time `json:"until,omitempty"`
	LastError string      `json:"last_error,omitempty"`
	// Whole is set if the receiver is that of all the sink's tenants.
	Whole bool `json:"whole,omitempty"`
	// By is the process that wrote the entry, and At when.
	By string      `json:"by"`
	At outbox.Time `json:"at"`
}

// throttledFor is how long after its pause a receiver still counts as throttled.
const throttledFor = 5 * time.Second

// Throttled reports whether the receiver has lately asked to slow down.
func (t *Trouble) Throttled(now outbox.Time) bool {
	return t.Until != 0 && now < t.Until.Add(throttledFor)
}

// change says that someone other than their sender has changed some tenants' rows.
type change struct {
	// Sink is empty for all sinks.
	Sink    string   `json:"sink"`
	Tenants []string `json:"tenants"`
	// Erased means that the sends in flight must leave no receipt.
	Erased bool `json:"erased,omitempty"`
	// Cancelled has the sorted Seqs of the messages that it reports as cancelled. A process discards
	// its late dead letter for any that is here, so one too many could be lost.
	Cancelled []int64 `json:"cancelled,omitempty"`
	// Coming is written before the change, in case its maker dies before it can say more.
	Coming bool `json:"coming,omitempty"`
}

func (c *change) cancels(seq int64) bool {
	_, found := slices.BinarySearch(c.Cancelled, seq)
	return found
}

// Suspension stops all sending from an outbox while it is being filled from elsewhere.
type Suspension struct {
	// Run identifies the restore or migration, so that it can be taken up again.
	Run string `json:"run"`
}

type entryValue interface {
	process | sinkLeases | sinkSettings | History | Pause | Trouble | change | Suspension
}

func encodeEntry[T entryValue](value T) []byte {
	data, _ := json.Marshal(value) // these types hold nothing that JSON lacks
	return data
}

// decodeEntry reports false for an entry that was removed or is damaged.
func decodeEntry[T entryValue](data []byte) (value T, ok bool) {
	if json.Unmarshal(data, &value) != nil {
		var zero T
		return zero, false
	}
	return value, true
}

// set returns an unconditional write that outlasts a restart.
func set[T entryValue](name string, value T, ttl time.Duration) outbox.Write {
	return outbox.Write{Entry: outbox.Entry{Name: name, Value: encodeEntry(value), Version: outbox.AnyVersion, TTL: ttl}}
}

// removal returns a write that removes an entry.
func removal(name string) outbox.Write {
	return outbox.Write{Entry: outbox.Entry{Name: name, Version: outbox.AnyVersion, TTL: removalTTL}}
}

func volatile(w outbox.Write) outbox.Write {
	w.Volatile = true
	return w
}
