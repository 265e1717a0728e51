//go:build linux

package main

import (
	"testing"

	"github.com/parsec/parsec/test/system/rig"
	"github.com/parsec/parsec/test/testserver"
)

func TestKills(t *testing.T) {
	binary := rig.Build(t)
	bolt := func(t *testing.T) string { return "bolt:" + t.TempDir() + "/dlq.db" }
	redis := func(t *testing.T) string { return testserver.OwnRedis(t).URL }
	postgres := func(t *testing.T) string { return testserver.OwnPostgres(t).URL }
	for seed, c := range []struct {
		name  string
		test  func(t *testing.T, binary, store string, seed uint64)
		store func(*testing.T) string
	}{
		{"outage/bolt", rideOutOutage, bolt},
		{"outage/redis", rideOutOutage, redis},
		{"outage/postgres", rideOutOutage, postgres},
		{"order/redis", keepOrder, redis},
		{"order/postgres", keepOrder, postgres},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			c.test(t, binary, c.store(t), uint64(seed))
		})
	}
}
