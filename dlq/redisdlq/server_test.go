package redisdlq

import (
	"strings"
	"testing"
)

func TestServerVersions(t *testing.T) {
	for version, refused := range map[string]bool{"6.2.14": true, "7.0.0": false, "10.0.1": false, "": false} {
		err := server{"redis_version": version}.check(false, false)
		if refused != (err != nil) || refused && !strings.Contains(err.Error(), "Redis 6.2.14; Parsec needs 7.0") {
			t.Errorf("version %q: %v", version, err)
		}
	}
}

func TestValkeySentinelGetsTheHint(t *testing.T) {
	err := server{"server_mode": "sentinel", "redis_version": "7.2.4"}.check(false, false)
	if err == nil || !strings.Contains(err.Error(), "redis+sentinel://") {
		t.Errorf("got %v", err)
	}
}
