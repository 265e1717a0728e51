//go:build unix

package config

import "testing"

func TestASocketsPathIsTakenFromTheFilesDirectory(t *testing.T) {
	for raw, want := range map[string]string{
		"redis+unix://redis.sock?db=1\n":     "redis+unix:///etc/my%20app/redis.sock?db=1",
		"redis+unix://u:p@./run/redis.sock":  "redis+unix://u:p@/etc/my%20app/run/redis.sock",
		"redis+unix://u:p@/run/redis.sock":   "redis+unix://u:p@/run/redis.sock",
		"\ufeffredis+unix:///run/redis.sock": "redis+unix:///run/redis.sock",
	} {
		if got := ResolveURL("/etc/my app", raw); got != want {
			t.Errorf("%q became %q, want %q", raw, got, want)
		}
	}
}
