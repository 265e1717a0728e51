// Package redisurl turns a URL into a client for a Redis server, a master
// watched by Sentinel, or a Cluster:
//
//	redis://[user:password@]host[:port][/db]
//	redis+sentinel://[user:password@]host[:port],host[:port]/master[/db]
//	redis+cluster://[user:password@]host[:port],host[:port]
//	redis+unix://[user:password@]/path/to/socket[?db=n]
//
// Writing rediss for redis turns on TLS. Any part of a mistyped URL may be a
// password, so errors name the faulty part and never quote it.
package redisurl

import (
	"cmp"
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// Config is a parsed URL.
type Config struct {
	// Extra holds the options that are not about the connection. The caller
	// takes those it knows and refuses the rest.
	Extra url.Values

	options redis.UniversalOptions
	unix    bool // the one address is a socket's path
}

// Parse reads a URL, and the certificate files that it names. It ignores line
// breaks, which come with a secret or an address that was read from a file.
func Parse(raw string) (*Config, error) {
	raw = strings.NewReplacer("\r", "", "\n", "", "\uFEFF", "").Replace(raw)
	scheme, rest, _ := strings.Cut(strings.TrimSpace(raw), "://")
	transport, topology, hasTopology := strings.Cut(strings.ToLower(scheme), "+")
	if transport != "redis" && transport != "rediss" || hasTopology && topology != "sentinel" && topology != "cluster" && topology != "unix" {
		return nil, errors.New("a Redis URL starts with redis://, redis+sentinel://, redis+cluster:// or redis+unix://, or with rediss in place of redis for TLS")
	}
	if transport == "rediss" && topology == "unix" {
		return nil, errors.New("a Unix socket has no TLS; start the URL with redis+unix://")
	}
	u, hosts, err := split(rest)
	if err != nil {
		return nil, err
	}

	c := &Config{options: redis.UniversalOptions{
		ReadBufferSize:        128 << 10, // a page of items in one read
		Username:              trimSecret(u.User.Username()),
		IsClusterMode:         topology == "cluster",
		ContextTimeoutEnabled: true,
		// Commands are retried, so retrying each dial too only delays the error.
		DialerRetries: 1,
		// Both cost round trips on each new connection, which Redis 7.0 refuses.
		DisableIdentity:          true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}}
	password, _ := u.User.Password()
	c.options.Password = trimSecret(password)
	if transport == "rediss" {
		c.options.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	if c.Extra, err = url.ParseQuery(u.RawQuery); err != nil {
		return nil, errors.New("the Redis URL's options are malformed; write name=value&name=value, and percent-encode the values")
	}
	if topology == "unix" {
		err = c.setSocket(hosts, u.Path)
	} else if err = c.setHosts(hosts, topology); err == nil {
		err = c.setPath(u.Path, topology)
	}
	if err != nil {
		return nil, err
	}
	if err := c.takeOptions(); err != nil {
		return nil, err
	}
	return c, nil
}

// trimSecret leaves spaces alone, since one that was percent-encoded was meant.
func trimSecret(secret string) string { return strings.Trim(secret, "\r\n") }

// split parses what follows the scheme, and returns the list of hosts apart,
// since net/url knows only one.
func split(rest string) (u *url.URL, hosts string, err error) {
	end := strings.IndexAny(rest+"/", "/?#")
	authority, tail := rest[:end], rest[end:]
	at := strings.LastIndexByte(authority, '@') + 1
	u, err = url.Parse("redis://" + authority[:at] + "host" + tail)
	if err != nil || strings.ContainsAny(tail, "@#") {
		return nil, "", errors.New("the Redis URL is malformed; in a password or an option, percent-encode spaces and each of / ? # @ %")
	}
	return u, authority[at:], nil
}

// setSocket takes the path in two parts, since a relative one starts where a host would.
func (c *Config) setSocket(start, rest string) error {
	start, err := url.PathUnescape(start)
	if err != nil || start+rest == "" || strings.Contains(start, ":") {
		return errors.New("the Redis URL needs the socket's path, as in redis+unix:///run/redis/redis.sock")
	}
	path, err := filepath.Abs(start + rest)
	if err != nil {
		return err
	}
	db, err := strconv.ParseUint(cmp.Or(c.Extra.Get("db"), "0"), 10, 31)
	if err != nil || len(c.Extra["db"]) > 1 {
		return errors.New("the Redis URL's option db must be given once, as a database number")
	}
	c.Extra.Del("db")
	c.unix, c.options.Addrs, c.options.DB = true, []string{path}, int(db)
	return nil
}

func (c *Config) setHosts(hosts, topology string) error {
	defaultPort := "6379"
	if topology == "sentinel" {
		defaultPort = "26379"
	}
	for host := range strings.SplitSeq(hosts, ",") {
		host = strings.TrimSpace(host)
		u, err := url.Parse("//" + host)
		if err != nil || u.Hostname() == "" || u.Host != host || strings.Contains(u.Hostname(), ":") && host[0] != '[' {
			return errors.New("the Redis URL has a missing or malformed host; write host, host:port or [IPv6]:port")
		}
		port := cmp.Or(u.Port(), defaultPort)
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || strings.HasSuffix(u.Host, ":") {
			return errors.New("the Redis URL's port must be from 1 to 65535")
		}
		c.options.Addrs = append(c.options.Addrs, net.JoinHostPort(u.Hostname(), port))
	}
	if topology == "" && len(c.options.Addrs) > 1 {
		return errors.New("the Redis URL has several hosts; that needs redis+sentinel:// or redis+cluster://")
	}
	return nil
}

func (c *Config) setPath(path, topology string) error {
	db := strings.Trim(path, "/")
	if topology == "sentinel" {
		if c.options.MasterName, db, _ = strings.Cut(db, "/"); c.options.MasterName == "" {
			return errors.New("the Redis URL lacks the master's name, as in redis+sentinel://host:26379/mymaster")
		}
	}
	n, err := strconv.ParseUint(cmp.Or(db, "0"), 10, 31)
	if err != nil {
		return errors.New("the Redis URL's path must be a database number, such as /0")
	}
	if n != 0 && topology == "cluster" {
		return errors.New("the Redis URL names a database, but a Cluster has only database 0")
	}
	c.options.DB = int(n)
	return nil
}

// Client returns a new client, which the caller closes. It connects on first use.
func (c *Config) Client() redis.UniversalClient {
	options := c.options
	options.MaintNotificationsConfig = options.MaintNotificationsConfig.Clone()
	if c.unix {
		simple := options.Simple()
		simple.Network = "unix"
		return redis.NewClient(simple)
	}
	return redis.NewUniversalClient(&options)
}

// String returns the URL without its credentials and options.
func (c *Config) String() string {
	if c.unix {
		socket := url.URL{Scheme: "redis+unix", Path: c.options.Addrs[0]}
		if c.options.DB != 0 {
			socket.RawQuery = "db=" + strconv.Itoa(c.options.DB)
		}
		return strings.ReplaceAll(socket.String(), "@", "%40")
	}
	scheme, path := "redis", ""
	if c.options.TLSConfig != nil {
		scheme = "rediss"
	}
	switch {
	case c.options.IsClusterMode:
		scheme += "+cluster"
	case c.options.MasterName != "":
		scheme += "+sentinel"
		path = "/" + strings.ReplaceAll(url.PathEscape(c.options.MasterName), "@", "%40")
	}
	if c.options.DB != 0 {
		path += "/" + strconv.Itoa(c.options.DB)
	}
	return scheme + "://" + strings.Join(c.options.Addrs, ",") + path
}
