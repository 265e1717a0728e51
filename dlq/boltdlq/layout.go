package boltdlq

import (
	"bytes"
	"encoding/binary"
	"errors"
	"iter"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/parsec/parsec/dlq"
)

const (
	formatVersion = 2

	metaBucket = "parsec"
	formatKey  = "format" // formatVersion, in decimal
	stateKey   = "state"  // a state
)

// space is one of the stores in a file. Each has its own bucket for each of its tables.
type space string

const (
	dlqSpace           space = "dlq"
	format1OutboxSpace space = "outbox"
	outboxSpace        space = "outbox2"
)

// The tables. In keys, numbers are big-endian: a sink's number has 4 bytes,
// and an id 16. A root is the id by which a lineage is known.
//
// Adding a first record writes to records, sinks and writers. bbolt keeps small
// buckets inside the root page, so the last two usually cost no page.
const (
	sinksTable   = iota // name, 0, sink → header
	namesTable          // sink, name → nothing
	writersTable        // sink, writer → lastAdd
	recordsTable        // sink, id, root unless it is a first record → record
	laterTable          // sink, root, id → nothing; for all but first records
	leasesTable         // sink, root → lease
	notesTable          // sink, root → note
	tableCount
)

func bucketName(s space, table int) []byte {
	names := [tableCount]string{"sinks", "names", "writers", "records", "later", "leases", "notes"}
	return []byte(string(s) + "." + names[table])
}

func createBuckets(tx *bolt.Tx) error {
	for table := range tableCount {
		if _, err := tx.CreateBucket(bucketName(dlqSpace, table)); err != nil {
			return err
		}
	}
	meta, err := tx.CreateBucket([]byte(metaBucket))
	if err != nil {
		return err
	}
	if err := meta.Put([]byte(stateKey), state{freelistSaved: true}.encode()); err != nil {
		return err
	}
	return meta.Put([]byte(formatKey), []byte(strconv.Itoa(formatVersion)))
}

const (
	sinkLen = 4
	idLen   = 16
)

// key is a key being built.
type key []byte

func sinkKey(number int64) key {
	return binary.BigEndian.AppendUint32(make(key, 0, sinkLen+2*idLen), uint32(number))
}

func (k key) int(n int64) key  { return binary.BigEndian.AppendUint64(k, uint64(n)) }
func (k key) id(id dlq.ID) key { return k.int(id.MS).int(id.N) }

func intAt(b []byte) int64 { return int64(binary.BigEndian.Uint64(b)) }
func idAt(b []byte) dlq.ID { return dlq.ID{MS: intAt(b), N: intAt(b[8:])} }

// txn is a transaction on the file.
type txn struct {
	file *file
	bolt *bolt.Tx
	wall time.Time
	now  time.Duration // on the store's clock

	spaces  []*tables
	dirty   bool
	visible bool  // readers can see its commit, even if that failed
	err     error // the first write that bbolt refused
	claimed int64 // bytes that reserve has promised
	largest int64 // the largest record added
}

// tables is one space within a transaction.
type tables struct {
	*txn
	space  space
	opened [tableCount]*table
	queues map[string]*queue
}

func (tx *txn) tables(s space) *tables {
	for _, t := range tx.spaces {
		if t.space == s {
			return t
		}
	}
	t := &tables{txn: tx, space: s, queues: map[string]*queue{}}
	tx.spaces = append(tx.spaces, t)
	return t
}

func (t *tables) table(n int) *table {
	if t.opened[n] == nil {
		b := t.bolt.Bucket(bucketName(t.space, n))
		b.FillPercent = 0.75 // keys mostly arrive in order
		if n == recordsTable {
			b.FillPercent = 1 // and here always, within a sink
		}
		t.opened[n] = &table{t.txn, b}
	}
	return t.opened[n]
}

// maxInline is the longest value kept beside its key. bbolt rewrites a leaf of
// up to four values to change any of them, however long they are. So a longer
// value is the only one in a bucket of its own, and is written once.
const (
	maxInline = 1900
	longKey   = "v"
)

// table is a bucket. What it returns is valid only during the transaction.
type table struct {
	tx     *txn
	bucket *bolt.Bucket
}

func (t *table) wrote(err error) { t.tx.wrote(err) }

// wrote notes the result of a change.
func (tx *txn) wrote(err error) {
	tx.dirty = true
	if tx.err == nil {
		tx.err = err
	}
}

// put stores a value, in place of any that the key had.
func (t *table) put(k, value []byte) {
	if len(value) <= maxInline {
		err := t.bucket.Put(k, value)
		if errors.Is(err, bolterrors.ErrIncompatibleValue) { // the old value is long
			t.delete(k)
			err = t.bucket.Put(k, value)
		}
		t.wrote(err)
		return
	}
	t.delete(k)
	own, err := t.bucket.CreateBucket(k)
	if err == nil {
		err = own.Put([]byte(longKey), value)
	}
	t.wrote(err)
}

// get returns a value, or nil.
func (t *table) get(k []byte) []byte { return t.resolve(k, t.bucket.Get(k)) }

// resolve returns the value of a row that a cursor gave.
func (t *table) resolve(k, value []byte) []byte {
	if value == nil {
		if own := t.bucket.Bucket(k); own != nil {
			return own.Get([]byte(longKey))
		}
	}
	return value
}

// delete removes a key if it exists.
func (t *table) delete(k []byte) {
	c := t.bucket.Cursor()
	switch found, value := c.Seek(k); {
	case !bytes.Equal(found, k):
	case value == nil && t.bucket.Bucket(k) != nil:
		t.wrote(t.bucket.DeleteBucket(k))
	default:
		t.wrote(c.Delete())
	}
}

// rows yields the rows that have the prefix, starting at from. The table must
// not change meanwhile.
func (t *table) rows(prefix, from []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(k, value []byte) bool) {
		c := t.bucket.Cursor()
		for k, value := c.Seek(from); k != nil && bytes.HasPrefix(k, prefix) && yield(k, value); {
			k, value = c.Next()
		}
	}
}

// rowsBefore yields the rows below a key, last first. The transaction must not
// have deleted from the table, since bbolt stops at a page that was emptied.
func (t *table) rowsBefore(bound []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(k, value []byte) bool) {
		c := t.bucket.Cursor()
		start := c.Prev
		if k, _ := c.Seek(bound); k == nil {
			start = c.Last
		}
		for k, value := start(); k != nil && yield(k, value); {
			k, value = c.Prev()
		}
	}
}

// first returns the first row that has the prefix, or a nil key.
func (t *table) first(prefix []byte) (k, value []byte) {
	if k, value = t.bucket.Cursor().Seek(prefix); !bytes.HasPrefix(k, prefix) {
		return nil, nil
	}
	return k, value
}
