//go:build unix

package main

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/parsec/parsec/test/testserver"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"parsec": main}) }

// TestScripts runs the binary. Each script has a receiver at $URL, which logs
// to the file got, and answers 503 until there is a file named up.
func TestScripts(t *testing.T) {
	redisServer, postgres := testserver.Redis(t), testserver.Postgres(t)
	options, err := redis.ParseURL(redisServer.URL)
	if err != nil {
		t.Fatal(err)
	}
	client := redis.NewClient(options)
	t.Cleanup(func() { _ = client.Close() })
	with := func(url, option string) string {
		if strings.Contains(url, "?") {
			return url + "&" + option
		}
		return url + "?" + option
	}
	params := testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			receiver := httptest.NewServer(receive(env.WorkDir))
			env.Defer(receiver.Close)
			unique := "t" + strings.ToLower(rand.Text())
			env.Vars = append(env.Vars, "URL="+receiver.URL, "UNIQUE="+unique, "PARSEC_DATA_DIR="+env.WorkDir+"/data",
				"REDIS="+redisServer.URL, "REDIS_DLQ="+with(redisServer.URL, "prefix="+unique),
				"POSTGRES_DLQ="+with(postgres.URL, "schema="+unique), "GORACE=atexit_sleep_ms=0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": exits, "await": await, "keep": keep, "serve": serve, "certify": certify,
			"redis": func(ts *testscript.TestScript, _ bool, args []string) {
				var words []any
				for _, arg := range args {
					words = append(words, arg)
				}
				ts.Check(client.Do(context.Background(), words...).Err())
			},
		},
	}
	testscript.Run(t, params)
	for _, mode := range []string{"direct", "served", "redis", "postgres"} {
		params.Dir = "testdata/operations"
		params.Condition = func(name string) (bool, error) { return name == mode, nil }
		t.Run(mode, func(t *testing.T) { testscript.Run(t, params) })
	}
}

func receive(dir string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		status := http.StatusOK
		if _, err := os.Stat(dir + "/up"); err != nil {
			status = http.StatusServiceUnavailable
		}
		body, _ := io.ReadAll(io.LimitReader(r.Body, 100))
		if log, err := os.OpenFile(dir+"/got", os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err == nil {
			fmt.Fprintf(log, "%d %s %s\n", status, r.Header.Get("webhook-id"), body)
			_ = log.Close()
		}
		w.WriteHeader(status)
	}
}

// exits STATUS COMMAND... runs a command that must end with that status.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	err, status := ts.Exec(args[1], args[2:]...), 0
	if exit, ok := err.(*exec.ExitError); ok { //nolint:errorlint // Exec does not wrap it
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}

// await PATTERN COMMAND... repeats a command until its output matches.
func await(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile(args[0])
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if ts.Exec(args[1], args[2:]...) == nil && pattern.MatchString(ts.ReadFile("stdout")) {
			return
		}
	}
	ts.Fatalf("no output matched %s", pattern)
}

// keep VARIABLE FIELD keeps a field of the last result's payload.
func keep(ts *testscript.TestScript, _ bool, args []string) {
	var result struct{ Payload map[string]any }
	ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &result))
	ts.Setenv(args[0], fmt.Sprint(result.Payload[args[1]]))
}

// certify HOST writes a self-signed certificate to cert.pem, and its key to key.pem.
func certify(ts *testscript.TestScript, _ bool, args []string) {
	public, private, err := ed25519.GenerateKey(nil)
	ts.Check(err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), DNSNames: args}
	if ip := net.ParseIP(args[0]); ip != nil {
		template.DNSNames, template.IPAddresses = nil, []net.IP{ip}
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	ts.Check(err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs("cert.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	ts.Check(os.WriteFile(ts.MkAbs("key.pem"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
}

// serve FLAGS... starts a server that logs to the file log, and sets $SERVER.
// "serve kill" and "serve term" end it; after the latter it must exit cleanly.
func serve(ts *testscript.TestScript, _ bool, args []string) {
	if len(args) == 1 {
		ts.Check(ts.Exec("sh", "-c", `kill -`+strings.ToUpper(args[0])+` $(cat pid)`))
		await(ts, false, []string{map[string]string{"kill": "^137\n", "term": "^0\n"}[args[0]], "cat", "status"})
		return
	}
	program, err := exec.LookPath("parsec")
	ts.Check(err)
	_ = os.Remove(ts.MkAbs("log"))
	const script = `rm -f status; "$@" 2>log & echo $! >pid; trap 'kill -KILL $!' TERM; wait $!; echo $? >status`
	cmd := exec.Command("sh", append([]string{"-c", script, "sh", program, "serve", "--listen", "127.0.0.1:0"}, args...)...)
	cmd.Dir = ts.MkAbs(".")
	for _, name := range []string{"PATH", "URL", "UNIQUE", "REDIS", "REDIS_DLQ", "PARSEC_DATA_DIR", "PARSEC_CONFIG", "GORACE"} {
		cmd.Env = append(cmd.Env, name+"="+ts.Getenv(name))
	}
	ts.Check(cmd.Start())
	ts.Defer(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
	})
	await(ts, false, []string{"msg=listening", "cat", "log"})
	ts.Setenv("SERVER", regexp.MustCompile(`url=(\S+)`).FindStringSubmatch(ts.ReadFile("log"))[1])
}
