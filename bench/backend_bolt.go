package main

import (
	"encoding/binary"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"

	"github.com/parsec/parsec/dlq/boltdlq"
)

func startBolt(*scope) backend {
	return func(s *scope) place { return boltPlace(filepath.Join(s.tempDir(), "dlq.db")) }
}

// boltPlace is the path of a file.
type boltPlace string

func (p boltPlace) url() string { return "bolt:" + string(p) }
func (p boltPlace) analyze()    {}

// bytes leaves out the file's unused end, which grows in large steps. It reads
// a copy, since the store holds the file's lock.
func (p boltPlace) bytes() int64 {
	path := string(p) + ".copy"
	defer os.Remove(path)
	check(os.WriteFile(path, must(os.ReadFile(string(p))), 0o600))
	db := must(bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true}))
	defer db.Close()
	tx := must(db.Begin(false))
	defer func() { _ = tx.Rollback() }()
	return tx.Size()
}

func (p boltPlace) open(s *scope) stores {
	return withOutbox(s, must(boltdlq.Open(s.ctx, string(p))))
}

func (p boltPlace) plain(s *scope, _ int) plain { return p.bucket(s) }

// bucket has the free-list settings of Parsec's own store, which make commits cheaper.
func (p boltPlace) bucket(s *scope) plainBucket {
	db := own(s, must(bolt.Open(string(p), 0o600, &bolt.Options{NoFreelistSync: true, FreelistType: bolt.FreelistMapType})))
	check(db.Update(func(tx *bolt.Tx) error {
		_, err := tx.CreateBucket([]byte(topic))
		return err
	}))
	return plainBucket{db, db.Update}
}

// plainBucket keeps each body under the bucket's next sequence number.
type plainBucket struct {
	db     *bolt.DB
	commit func(func(*bolt.Tx) error) error
}

func (p plainBucket) write(bodies [][]byte) {
	check(p.commit(func(tx *bolt.Tx) error {
		bucket := tx.Bucket([]byte(topic))
		bucket.FillPercent = 1 // keys only grow
		for _, body := range bodies {
			n, err := bucket.NextSequence()
			if err != nil {
				return err
			}
			if err := bucket.Put(binary.BigEndian.AppendUint64(nil, n), body); err != nil {
				return err
			}
		}
		return nil
	}))
}

func (p plainBucket) count() (n int) {
	check(p.db.View(func(tx *bolt.Tx) error {
		n = tx.Bucket([]byte(topic)).Stats().KeyN
		return nil
	}))
	return n
}
