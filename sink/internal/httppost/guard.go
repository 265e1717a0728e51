package httppost

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/parsec/parsec/sink"
)

// guard keeps a URL that a customer chose from reaching the operator's own network.
type guard struct {
	timeout time.Duration
	allowed []netip.Prefix
	// reserved are the ranges outside the internet that netip has no method for.
	reserved []netip.Prefix
	// An address in nat64 or sixToFour stands for the IPv4 address inside it.
	nat64, sixToFour netip.Prefix
}

func newGuard(networks []string, timeout time.Duration) (guard, error) {
	g := guard{timeout: timeout, nat64: netip.MustParsePrefix("64:ff9b::/96"), sixToFour: netip.MustParsePrefix("2002::/16")}
	for _, network := range [...]string{
		"0.0.0.0/8", "100.64.0.0/10", "168.63.129.16/32", // this host; carriers and VPNs; Azure's host agent
		"192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4", "::/64", "64:ff9b:1::/48", "2001::/32", "fec0::/10",
	} {
		g.reserved = append(g.reserved, netip.MustParsePrefix(network))
	}
	for i, network := range networks {
		network = strings.TrimSpace(network)
		prefix, err := netip.ParsePrefix(network)
		if one, notOne := netip.ParseAddr(network); notOne == nil {
			prefix, err = one.Unmap().Prefix(one.Unmap().BitLen())
		}
		if err != nil {
			return g, fmt.Errorf("AllowedNetworks[%d] is %.64q; write a range such as 10.0.0.0/8, or one address", i, network)
		}
		g.allowed = append(g.allowed, prefix)
	}
	return g, nil
}

func (g *guard) allows(addr netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	holds := func(network netip.Prefix) bool { return network.Contains(addr) }
	switch raw := addr.As16(); {
	case slices.ContainsFunc(g.allowed, holds):
		return true
	case holds(g.nat64):
		return g.allows(netip.AddrFrom4([4]byte(raw[12:])))
	case holds(g.sixToFour):
		return g.allows(netip.AddrFrom4([4]byte(raw[2:6])))
	}
	return addr.IsGlobalUnicast() && !addr.IsPrivate() && !slices.ContainsFunc(g.reserved, holds)
}

func refuse(address string) error {
	return fmt.Errorf("%s is not a public address; to send there, list it in allowed_networks (in Go, AllowedNetworks)", address)
}

// dial checks each address just before it connects, so that a name cannot
// resolve to one address for the check and to another for the connection.
func (g *guard) dial(ctx context.Context, network, address string) (net.Conn, error) {
	var allowed, refused atomic.Bool // a name's IPv4 and IPv6 addresses are tried at once
	dialer := net.Dialer{Timeout: g.timeout, Control: func(_, resolved string, _ syscall.RawConn) error {
		if to, err := netip.ParseAddrPort(resolved); err != nil || !g.allows(to.Addr()) {
			refused.Store(true)
			return refuse(to.Addr().String())
		}
		allowed.Store(true)
		return nil
	}}
	conn, err := dialer.DialContext(ctx, network, address)
	if refused.Load() && !allowed.Load() {
		err = sink.Terminal(err)
	}
	return conn, err
}

// checkName is for a host that a proxy will dial. One that does not resolve here
// is left to the proxy, since many networks with a proxy have no outside DNS.
func (g *guard) checkName(ctx context.Context, host string) error {
	if _, err := netip.ParseAddr(host); err != nil {
		// A proxy may take 127.1, 0x7f000001 or a.localhost for loopback.
		name := strings.ToLower(strings.TrimSuffix(host, "."))
		last := name[strings.LastIndexByte(name, '.')+1:]
		if _, err := strconv.ParseUint(last, 0, 64); err == nil || last == "localhost" {
			return sink.Terminal(refuse(host))
		}
	}
	addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for _, addr := range addrs {
		if !g.allows(addr) {
			return sink.Terminal(refuse(addr.Unmap().String()))
		}
	}
	return nil
}
