package testserver

import (
	"bufio"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const redisConfig = "redis.conf"

// OwnRedis starts a private Redis with extra redis-server arguments, such as
// "--appendonly", "yes". Without those two it keeps nothing across a restart.
// Its URL has no password, whatever the arguments require.
func OwnRedis(tb TB, args ...string) *Server {
	tb.Helper()
	s := newLocal(tb, "redis-server")
	s.startRedis("", args)
	return s
}

// startRedis gives the server a config file, where it records changes of role.
func (s *Server) startRedis(config string, args []string) {
	s.tb.Helper()
	s.speakRedis()
	s.start(append([]string{
		s.writeFile(redisConfig, config), "--bind", loopback, "--port", s.port, "--save", "",
		"--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "1",
	}, args...)...)
}

func (s *Server) speakRedis() {
	s.URL = "redis://" + s.Addr
	s.ready = func(ctx context.Context) error { return pingRedis(ctx, &net.Dialer{}, s.Addr) }
}

// RedisTLS starts a private Redis that speaks only TLS and asks for no client
// certificate. Its certificate is valid for 127.0.0.1 and localhost.
func RedisTLS(tb TB) *Server {
	tb.Helper()
	s := newLocal(tb, "redis-server")
	cert, key := selfSigned(tb)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(cert)
	dialer := &tls.Dialer{Config: &tls.Config{RootCAs: roots}}

	s.URL = "rediss://" + s.Addr
	s.CAFile = s.writeFile("cert.pem", string(cert))
	s.ready = func(ctx context.Context) error { return pingRedis(ctx, dialer, s.Addr) }
	s.start("--bind", loopback, "--port", "0", "--tls-port", s.port, "--save", "", "--tls-auth-clients", "no",
		"--tls-cert-file", s.CAFile, "--tls-key-file", s.writeFile("key.pem", string(key)))
	return s
}

// selfSigned makes a certificate that is its own authority.
func selfSigned(tb TB) (certPEM, keyPEM []byte) {
	tb.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(tb, err)
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "parsec test server"},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().AddDate(0, 1, 0),
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		DNSNames:              []string{"localhost"},
		IPAddresses:           []net.IP{net.ParseIP(loopback)},
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(tb, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(tb, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
}

type contextDialer interface {
	DialContext(ctx context.Context, network, addr string) (net.Conn, error)
}

// pingRedis takes any answer but LOADING as ready, a demand for a password too.
// It avoids go-redis, which would log every refused connection.
func pingRedis(ctx context.Context, dialer contextDialer, addr string) error {
	conn, err := dialer.DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	if _, err := io.WriteString(conn, "PING\r\n"); err != nil {
		return err
	}
	reply, err := bufio.NewReader(conn).ReadString('\n')
	if strings.HasPrefix(reply, "-LOADING") {
		return errors.New(reply)
	}
	return err
}

// ask sends one command to a Redis that is up, over a connection of its own.
func ask[C redis.Cmder](ctx context.Context, s *Server, cmd C) C {
	client := redis.NewClient(&redis.Options{Addr: s.Addr, Protocol: 2, DisableIdentity: true, ReadTimeout: patience})
	defer client.Close()
	if err := client.Process(ctx, cmd); err != nil {
		cmd.SetErr(err)
	}
	return cmd
}

// tell sends a command that must succeed.
func (s *Server) tell(args ...any) {
	s.tb.Helper()
	ctx := context.Background()
	must(s.tb, ask(ctx, s, redis.NewCmd(ctx, args...)).Err())
}

// awaitReply repeats a command until its reply contains want.
func (s *Server) awaitReply(want string, args ...any) {
	s.tb.Helper()
	await(s.tb, s.Addr+" to report "+want, func(ctx context.Context) error {
		cmd := ask(ctx, s, redis.NewCmd(ctx, args...))
		if reply := cmd.String(); !strings.Contains(reply, want) {
			return errors.New(reply)
		}
		return nil
	})
}
