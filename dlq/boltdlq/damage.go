package boltdlq

import (
	"bytes"
	"errors"
	"fmt"
	"runtime/debug"
	"strconv"

	bolt "go.etcd.io/bbolt"

	"github.com/parsec/parsec/internal/kvoutbox"
)

var errDamaged = errors.New("a page cannot be read")

// guard turns into errDamaged the panics and memory faults with which bbolt
// meets a corrupt page.
func guard(work func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errDamaged, cause)
		}
	}()
	return work()
}

func readable(read func()) bool { return guard(func() error { read(); return nil }) == nil }

// tolerateDamage runs work that a call can do without.
func (f *file) tolerateDamage(work func()) {
	if !readable(work) {
		f.damaged.Store(true)
	}
}

const (
	// setAsideBucket keeps tables that were rebuilt, as they were. bbolt cannot
	// delete them, and someone may be able to recover what is in them.
	setAsideBucket = "damaged"
	// maxRebuilt bounds the data of a file whose tables are rebuilt, since that is done in memory.
	maxRebuilt = 512 << 20
	// maxUnreadableRun is how many pages in a row may be unreadable.
	maxUnreadableRun = 1024
)

// rebuildMessages replaces the table that has a space's messages with a copy of
// what can be read of it, since bbolt can neither add to an unreadable page nor
// remove one. It reports whether the table was damaged and has been replaced.
func (f *file) rebuildMessages(s space) (rebuilt bool) {
	name := bucketName(s, recordsTable)
	if s == outboxSpace {
		name = outboxBucket(kvoutbox.DataTable)
	}
	// If this fails, the write that met the damage reports it.
	_ = f.transact(true, func(tx *txn) error {
		old := &table{tx, tx.bolt.Bucket(name)}
		if _, used, _ := tx.usage(); used > maxRebuilt {
			return nil
		}
		var keys, values [][]byte
		size := 0
		whole, err := old.salvage(func(k, value []byte) {
			keys, values, size = append(keys, k), append(values, value), size+len(value)+rowOverhead
		})
		if whole || err != nil {
			return err
		}
		if err := tx.spare(size, leftByNotes); err != nil {
			return err
		}
		next, err := tx.setAside(name)
		if err != nil {
			return err
		}
		for i, k := range keys {
			next.put(k, values[i])
		}
		if s != outboxSpace {
			tx.tables(s).forgetLostRecords()
		}
		if tx.saveQueues(); tx.err != nil {
			return tx.err
		}
		err = f.commit(tx, true)
		rebuilt = tx.visible
		return err
	})
	if rebuilt {
		f.setAside.Store(true)
	}
	f.damaged.Store(!rebuilt)
	return rebuilt
}

// salvage visits each row that can be read, and reports whether that was all. A
// long value that cannot be read is given as empty, which is listed as damaged.
func (t *table) salvage(visit func(k, value []byte)) (whole bool, err error) {
	c := t.bucket.Cursor()
	step, whole := c.First, true
	for run := 0; run < maxUnreadableRun; step = c.Next {
		var k, value []byte
		// A cursor that failed to enter a page goes on with the next.
		if !readable(func() { k, value = step(); k = bytes.Clone(k) }) {
			whole, run = false, run+1
			continue
		}
		if k == nil {
			return whole, nil
		}
		if run = 0; !readable(func() { value = t.resolve(k, value) }) {
			whole, value = false, []byte{}
		}
		visit(k, value)
	}
	return false, errDamaged
}

// setAside moves a table into setAsideBucket, and returns an empty one in its place.
func (tx *txn) setAside(name []byte) (*table, error) {
	parent, err := tx.bolt.CreateBucketIfNotExists([]byte(setAsideBucket))
	if err == nil {
		parent, err = parent.CreateBucket([]byte(strconv.Itoa(tx.bolt.ID())))
	}
	if err == nil {
		err = tx.bolt.MoveBucket(name, nil, parent)
	}
	var empty *bolt.Bucket
	if err == nil {
		empty, err = tx.bolt.CreateBucket(name)
	}
	return &table{tx, empty}, err
}

// forgetLostRecords brings counts and lineages in line with a rebuilt table of records.
func (t *tables) forgetLostRecords() {
	for name := range t.sinkNames() {
		q := t.queue(name)
		q.recount()
		q.changed = true
		var lost [][]byte
		for k := range t.table(laterTable).rows(q.key(), q.key()) {
			if _, found := q.find(idAt(k[sinkLen+idLen:])); !found {
				lost = append(lost, k)
			}
		}
		for _, k := range lost {
			t.table(laterTable).delete(k)
		}
	}
}
