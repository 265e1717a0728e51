package cli

import "testing"

// The key is written to the data directory, where guesses at a password could be checked against it.
func TestAStoresKeyOwesNothingToItsPassword(t *testing.T) {
	for with, without := range map[string]string{
		"redis://:hunter2@cache:6379/1":                           "redis://:other@cache:6379/1",
		"redis+sentinel://u:p@ss@a:1,b:1/m?sentinel_password=one": "redis+sentinel://u:x@a:1,b:1/m?sentinel_password=two",
		"redis+unix://u:hunter2@/run/redis.sock":                  "redis+unix://u:other@/run/redis.sock",
		"postgres://db/shop?password=hunter2&schema=a":            "postgres://db/shop?password=other&schema=a",
	} {
		if storeKey(with) != storeKey(without) {
			t.Errorf("%s and %s have different keys", with, without)
		}
	}
	for one, other := range map[string]string{
		"redis://cache:6379/1?client_name=a@b":   "redis://cache:6380/1?client_name=a@b",
		"postgres://db/shop?password=x&schema=a": "postgres://db/shop?password=x&schema=b",
		"postgres://ada:x@db":                    "postgres://bob:x@db",
	} {
		if storeKey(one) == storeKey(other) {
			t.Errorf("%s and %s have the same key", one, other)
		}
	}
}
