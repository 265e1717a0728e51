package redisurl

import (
	"crypto/x509"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

var accepted = map[string]string{
	"redis+unix:///run/redis.sock":                 "redis+unix:///run/redis.sock",
	"redis+unix://ada:hunter2@/a%40b/c%20d?db=2":   "redis+unix:///a%40b/c%20d?db=2",
	"\uFEFFredis+cluster://:hunter2\r\n@a\n, b:1 ": "redis+cluster://a:6379,b:1",
	"redis://db":                                 "redis://db:6379",
	" REDIS://db:7000/\r\n":                      "redis://db:7000",
	"redis://ada:hunter2@db/3?prefix=x":          "redis://db:6379/3",
	"rediss://:hunter2@[::1]":                    "rediss://[::1]:6379",
	"redis+sentinel://:hunter2@a,b:1/main/2":     "redis+sentinel://a:26379,b:1/main/2",
	"rediss+sentinel://a/m?sentinel_password=pw": "rediss+sentinel://a:26379/m",
	"redis+cluster://[::1]:1,[::1]:2,c":          "redis+cluster://[::1]:1,[::1]:2,c:6379",
	"rediss+cluster://a/0":                       "rediss+cluster://a:6379",
}

var refused = map[string]string{
	"redis+unix://:hunter2@":                 "socket's path",
	"redis+unix://ada:hunter2/s":             "socket's path",
	"redis+unix:///s?db=hunter2":             "database number",
	"rediss+unix:///s":                       "no TLS",
	"hunter2@db":                             "starts with redis://",
	"redis+ring://:hunter2@db":               "starts with redis://",
	"redis://:hunter2@":                      "host",
	"redis://ada:hunter2":                    "host",
	"redis://::1":                            "host",
	"redis://ada:1/hunter2@db":               "percent-encode",
	"redis://ada:1?hunter2@db":               "percent-encode",
	"redis://ada:1#hunter2@db":               "percent-encode",
	"redis://ada:%hunter2@db":                "percent-encode",
	"redis://db:":                            "port",
	"redis://db:65536":                       "port",
	"redis://a,b":                            "several hosts",
	"redis://db/hunter2":                     "database number",
	"redis+cluster://a/1":                    "only database 0",
	"redis+cluster://a,":                     "host",
	"redis+sentinel://a":                     "master's name",
	"redis://db?sentinel_password=hunter2":   "redis+sentinel://",
	"redis://db?sentinel_password=hunter2;x": "malformed",
	"redis://db?ca_file=ca.pem":              "need TLS",
	"rediss://db?ca_file=absent.pem":         "absent.pem",
	"rediss://db?ca_file=options.go":         "no PEM certificate",
	"rediss://db?cert_file=options.go":       "key_file",
	"redis://db?dial_timeout=5":              "dial_timeout must be a duration",
	"redis://db?pool_size=0":                 "pool_size must be a whole number",
	"redis://db?client_name=a&client_name=b": "given once",
}

func TestParse(t *testing.T) {
	for raw, want := range accepted {
		if c, err := Parse(raw); err != nil || c.String() != want {
			t.Errorf("Parse(%q) = %v, %v; want %s", raw, c, err, want)
		}
	}
	for raw, want := range refused {
		_, err := Parse(raw)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Parse(%q): %v; want an error with %q and no password", raw, err, want)
		}
	}
}

func TestClientGetsTheOptions(t *testing.T) {
	c, err := Parse("rediss://ada%0A:p%40ss%0D%0A@db/2?read_timeout=7s&pool_size=3&server_name=cache%0A&prefix=x")
	if err != nil {
		t.Fatal(err)
	}
	if got := c.Extra.Encode(); got != "prefix=x" {
		t.Errorf("Extra = %s, want prefix=x", got)
	}
	client := c.Client().(*redis.Client)
	defer client.Close()
	o := client.Options()
	if o.Username != "ada" || o.Password != "p@ss" || o.DB != 2 || o.ReadTimeout != 7*time.Second || o.PoolSize != 3 || o.TLSConfig.ServerName != "cache" {
		t.Errorf("options = %+v", o)
	}
}

func TestPEMFilesMayStartWithAByteOrderMark(t *testing.T) {
	server := httptest.NewTLSServer(nil) // for its certificate
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	for name, block := range map[string]*pem.Block{"cert": {Type: "CERTIFICATE", Bytes: server.Certificate().Raw}, "key": {Type: "PRIVATE KEY", Bytes: key}} {
		if err := os.WriteFile(name, append([]byte("\ufeff"), pem.EncodeToMemory(block)...), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, options := range []string{"ca_file=cert", "cert_file=cert&key_file=key"} {
		if _, err := Parse("rediss://db?" + options); err != nil {
			t.Errorf("%s: %v", options, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, cases := range []map[string]string{accepted, refused} {
		for raw := range cases {
			f.Add(raw)
		}
	}
	f.Fuzz(func(t *testing.T, raw string) {
		if strings.HasPrefix(strings.ToLower(strings.TrimSpace(raw)), "rediss") && strings.Contains(raw, "?") {
			return // such a URL can name any file on the machine
		}
		if scheme, rest, found := strings.Cut(raw, "://"); found && !strings.Contains(raw, "hunter2") {
			if c, err := Parse(scheme + "://:hunter2" + rest + "@db"); err != nil && strings.Contains(err.Error(), "hunter2") || err == nil && strings.Contains(c.String(), "hunter2") {
				t.Fatalf("the password shows: %v, %v", c, err)
			}
		}
		c, err := Parse(raw)
		if err != nil {
			return
		}
		if again, err := Parse(c.String()); err != nil || again.String() != c.String() {
			t.Fatalf("%q was written as %q, which reads back as %v, %v", raw, c, again, err)
		}
	})
}
