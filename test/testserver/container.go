package testserver

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"os"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/testcontainers/testcontainers-go"
)

// A Redis image must start its server on port 6379, open to other hosts.
func redisContainer(tb TB) (*Server, error) {
	tb.Helper()
	s := newServer(tb)
	s.speakRedis()
	return s, s.runContainer(cmp.Or(os.Getenv("PARSEC_TEST_REDIS_IMAGE"), "redis:7"), "6379/tcp", nil)
}

// A Postgres image must start its server on port 5432, with POSTGRES_PASSWORD
// as the password of the user postgres.
func postgresContainer(tb TB) (*Server, error) {
	tb.Helper()
	s, password := newServer(tb), rand.Text()
	s.speakPostgres("postgres", password, "postgres")
	return s, s.runContainer(cmp.Or(os.Getenv("PARSEC_TEST_POSTGRES_IMAGE"), "postgres:15"), "5432/tcp",
		map[string]string{"POSTGRES_PASSWORD": password})
}

// runContainer publishes the image's port at s.Addr and waits for the server.
func (s *Server) runContainer(image, port string, env map[string]string) (err error) {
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
	return nil
}
