package testserver

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"os"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/redis/go-redis/v9"
	"github.com/testcontainers/testcontainers-go"
)

// UnsharedRedis returns a Redis that the test may flush and reconfigure, but not
// kill. It is in a container if that way is forced, and otherwise a local program.
func UnsharedRedis(tb TB) *Server {
	tb.Helper()
	if os.Getenv(wayVariable) == "container" {
		return Redis(tb)
	}
	return OwnRedis(tb)
}

// A Redis image must start its server on port 6379, open to other hosts.
func redisContainer(tb TB) (*Server, error) {
	tb.Helper()
	s := newServer(tb)
	s.speakRedis()
	return s, s.runContainer(cmp.Or(os.Getenv("PARSEC_TEST_REDIS_IMAGE"), "redis:8"), "6379/tcp", nil, s.redisVersion)
}

// redisVersion asks for Valkey's own version first, since it also gives one of Redis.
func (s *Server) redisVersion(ctx context.Context) (string, error) {
	info := ask(ctx, s, redis.NewInfoCmd(ctx, "INFO", "server"))
	if version := info.Item("Server", "valkey_version"); version != "" {
		return "Valkey " + version, nil
	}
	return "Redis " + info.Item("Server", "redis_version"), info.Err()
}

// A Postgres image must start its server on port 5432, with POSTGRES_PASSWORD
// as the password of the user postgres.
func postgresContainer(tb TB) (*Server, error) {
	tb.Helper()
	s, password := newServer(tb), rand.Text()
	s.speakPostgres("postgres", password, "postgres")
	return s, s.runContainer(cmp.Or(os.Getenv("PARSEC_TEST_POSTGRES_IMAGE"), "postgres:17"), "5432/tcp",
		map[string]string{"POSTGRES_PASSWORD": password}, s.postgresVersion)
}

func (s *Server) postgresVersion(ctx context.Context) (string, error) {
	conn, err := pgconn.Connect(ctx, s.URL)
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	return "Postgres " + conn.ParameterStatus("server_version"), nil
}

// runContainer publishes the image's port at s.Addr, waits for the server, and
// prints the version that it gives, which scripts/test-containers.sh checks.
func (s *Server) runContainer(image, port string, env map[string]string, version func(context.Context) (string, error)) (err error) {
	s.tb.Helper()
	defer func() {
		// testcontainers may panic when it finds no engine.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("run image %s: %v", image, cause)
		}
	}()
	// Its reaper would publish a port on every interface; onAbandon does that job.
	if err := os.Setenv("TESTCONTAINERS_RYUK_DISABLED", "true"); err != nil {
		return err
	}
	name := "parsec-test-" + rand.Text()
	dismiss, _ := onAbandon(`docker rm --force --volumes "$1"`, name) // fails only without a shell
	s.tb.Cleanup(dismiss)

	c, err := testcontainers.Run(context.Background(), image,
		testcontainers.WithName(name),
		testcontainers.WithEnv(env),
		testcontainers.WithExposedPorts(port),
		testcontainers.WithHostConfigModifier(func(host *container.HostConfig) {
			host.PortBindings = network.PortMap{
				network.MustParsePort(port): {{HostIP: netip.MustParseAddr(loopback), HostPort: s.port}},
			}
		}))
	s.tb.Cleanup(func() { must(s.tb, testcontainers.TerminateContainer(c, testcontainers.StopTimeout(0))) })
	if err != nil {
		return fmt.Errorf("run image %s: %w", image, err)
	}
	await(s.tb, "the server in image "+image, s.ready)
	reached, err := version(context.Background())
	if err != nil {
		return fmt.Errorf("ask image %s for its version: %w", image, err)
	}
	fmt.Fprintf(os.Stderr, "testserver: reached %s in image %s\n", reached, image)
	return nil
}
