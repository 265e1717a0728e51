package pgdlq

import (
	"errors"
	"net/url"
	"strings"
	"testing"

	"github.com/parsec/parsec/dlq"
)

func TestURL(t *testing.T) {
	config, set, err := parseURL(" PostgreSQL://ada:p%40ss+w@[::1]:5433,other/shop?schema=a+b%20c&max_len=7&sslmode=disable&application_name=a%20b&pool_max_conns=3&\r\n")
	if err != nil {
		t.Fatal(err)
	}
	if want := (settings{schema: "a+b c", retention: dlq.Retention{MaxLen: 7}}); set != want {
		t.Errorf("got %+v, want %+v", set, want)
	}
	c := config.ConnConfig
	if c.Host != "::1" || c.Port != 5433 || len(c.Fallbacks) != 1 || c.Password != "p@ss+w" || c.Database != "shop" ||
		config.MaxConns != 3 || c.RuntimeParams["application_name"] != "a b" || c.RuntimeParams["schema"] != "" {
		t.Errorf("got %+v", c)
	}
}

func refusedURLs() map[string]string {
	return map[string]string{
		"mysql://u:hunter2@h/db":                                 "starts with",
		"host=h password=hunter2":                                "starts with",
		"postgres://u:hunter2@h/db?capcity=1":                    `"capcity"`,
		"postgres://u:hunter2@h/db?search_path=x":                `"search_path"`,
		"postgres://u:hunter2@h/db?capacity=lots":                "capacity",
		"postgres://u:hunter2@h/db?capacity=1&max_len=1":         "only one",
		"postgres://u:hunter2@h/db?schema=a&schema=b":            "once",
		"postgres://u:hunter2@h/db?schema=%zz":                   "schema",
		"postgres://u:hunter2@h/db?sslmode=maybe":                "sslmode",
		"postgres://u:hunter2@h/db?pool_max_conns=0":             "pool_max_conns",
		"postgres://u:hunter2@h/db?pool_health_check_period=-1s": "pool_health_check_period",
		"postgres://u:hunter2@h:port/db":                         "port",
		"postgres://u:hunter2%zz@h/db":                           "password",
		"postgres://u:x@hunter2@h/db":                            "%40",
		"postgres://u:1/hunter2@h/db":                            "%2F",
		"postgres://h?password=x@hunter2":                        "%40",
		"postgres://h/db?password=x&hunter2":                     "%26",
		"postgres://h/db?password=hunter2&port=x":                "port",
	}
}

func TestURLRefusals(t *testing.T) {
	for raw, want := range refusedURLs() {
		_, _, err := parseURL(raw)
		if !errors.Is(err, dlq.ErrConfigInvalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want a refusal with %q and no password", raw, err, want)
		}
	}
}

// FuzzURL puts arbitrary text round a password. The URL is refused without
// showing the password, or parsed with the password in no part that is shown.
func FuzzURL(f *testing.F) {
	for raw := range refusedURLs() {
		f.Add("x", "y", raw[strings.LastIndexAny(raw, "@ ")+1:])
	}
	f.Add("1/", "?a=b#", "h/db?schema=s")
	f.Fuzz(func(t *testing.T, before, after, rest string) {
		const password = "Zq7PASSWORDw3"
		decoded, _ := url.PathUnescape(rest)
		for _, option := range []string{"file", "service", "sslcert", "sslkey", "sslroot", password} {
			if strings.Contains(rest+decoded, option) {
				return // the driver would read a file that the input names
			}
		}
		config, set, err := parseURL("postgres://u:" + before + password + after + "@" + rest)
		var shown string
		switch {
		case err == nil:
			shown = config.ConnConfig.Host + config.ConnConfig.User + config.ConnConfig.Database + string(set.schema)
		case errors.Is(err, dlq.ErrConfigInvalid):
			shown = err.Error()
		default:
			t.Fatalf("the error %v has no code", err)
		}
		if strings.Contains(shown, password) {
			t.Fatalf("%q shows the password", shown)
		}
	})
}
