package transfer

import (
	"encoding/binary"
	"encoding/hex"
	"hash"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/parsec/parsec/retrier"
)

// A backup is JSON Lines. A message is a line of an export, which has a state if
// it is in the outbox. Every other line starts with markerPrefix and its kind.
// README.md describes them.
const (
	format       = 1
	markerPrefix = `{"parsec":`
)

// The kinds of marker.
const (
	kindBackup   = "backup"
	kindProgress = "progress"
	kindHold     = "hold"
	kindPause    = "pause"
	kindUnique   = "unique"
	kindReceipt  = "receipt"
	kindEnd      = "end"
)

// marker is a line that is not a message. Each kind has a few of the fields.
type marker struct {
	Kind   string    `json:"parsec"`
	Format int       `json:"format,omitempty"`
	ID     string    `json:"id,omitempty"`
	At     time.Time `json:"at,omitzero"`

	Sink     string  `json:"sink,omitempty"`
	Tenant   *string `json:"tenant,omitempty"`
	OrderKey string  `json:"order_key,omitempty"`

	progress

	Digest []byte    `json:"digest,omitempty"`
	Until  time.Time `json:"until,omitzero"`

	MessageID       string            `json:"message_id,omitempty"`
	MessageIDBase64 []byte            `json:"message_id_base64,omitempty"`
	Cancelled       bool              `json:"cancelled,omitempty"`
	AcceptedAt      time.Time         `json:"accepted_at,omitzero"`
	Attempts        uint32            `json:"attempts,omitempty"`
	History         []retrier.Attempt `json:"history,omitempty"`

	Contents *Contents `json:"contents,omitempty"`
	Checksum string    `json:"checksum,omitempty"`
}

// progress is what an export's line leaves out of the waiting message that follows.
type progress struct {
	Replay    bool      `json:"replay,omitempty"`
	Since     time.Time `json:"since,omitzero"`
	Throttled uint32    `json:"throttled,omitempty"`
	Deaths    uint32    `json:"deaths,omitempty"`
}

// Contents counts what a backup holds.
type Contents struct {
	DLQ      int64 `json:"dlq"`
	Outbox   int64 `json:"outbox"`
	HeldKeys int64 `json:"held_keys"`
	Pauses   int64 `json:"pauses"`
	Receipts int64 `json:"receipts"`
}

// checksum covers the lines of a backup and their order, but not how they end.
type checksum struct{ hash hash.Hash64 }

func newChecksum() checksum { return checksum{xxhash.New()} }

func hashLine(text []byte) uint64 { return xxhash.Sum64(text) }

func (c checksum) add(lineHash uint64) { c.hash.Write(binary.BigEndian.AppendUint64(nil, lineHash)) }

func (c checksum) String() string { return hex.EncodeToString(c.hash.Sum(nil)) }
