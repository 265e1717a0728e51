package httppost

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/parsec/parsec/sink"
)

// Nothing is dialled here.
func TestWhichAddressesAreAllowed(t *testing.T) {
	g, err := newGuard([]string{" 10.1.0.0/16", "fd00::7"}, 0)
	if err != nil {
		t.Fatal(err)
	}
	for want, addresses := range map[bool][]string{
		true: {"203.0.113.7", "172.32.0.1", "2001:db8::1", "64:ff9b::203.0.113.7", "10.1.2.3", "::ffff:10.1.2.3", "fd00::7"},
		false: {
			"127.0.0.1", "127.9.9.9", "::1", "0.0.0.0", "0.1.2.3", "::", "10.2.0.1", "172.16.0.1", "192.168.0.1", "169.254.1.1", "100.64.0.1",
			"224.0.0.1", "255.255.255.255", "fe80::1%eth0", "fd00::8", "fec0::1", "ff02::1",
			"::ffff:192.168.0.1", "::192.168.0.1", "64:ff9b::192.168.0.1", "2002:c0a8:1::",
		},
	} {
		for _, address := range addresses {
			if g.allows(netip.MustParseAddr(address)) != want {
				t.Errorf("%s allowed: %t", address, !want)
			}
		}
	}
}

// The proxy is on loopback and forwards nothing.
func TestBehindAProxyTheHostIsCheckedAndNotTheProxy(t *testing.T) {
	var asked atomic.Int32
	proxy := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { asked.Add(1) }))
	defer proxy.Close()
	c := newClient(t, Config{})
	c.proxy = func(*url.URL) (*url.URL, error) { return url.Parse(proxy.URL) }
	for host, refused := range map[string]bool{"203.0.113.7": false, "127.0.0.1": true, "[::1]": true, "127.1": true, "0x7f000001": true, "a.localhost": true} {
		if _, err := post(t, c, Request{URL: &url.URL{Scheme: "http", Host: host}, Guarded: true}); (err != nil) != refused || sink.IsTerminal(err) != refused {
			t.Errorf("%s: %v", host, err)
		}
	}
	if asked.Load() != 1 {
		t.Errorf("the proxy was asked %d times, want once", asked.Load())
	}
}
