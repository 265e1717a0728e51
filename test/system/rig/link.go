package rig

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/Shopify/toxiproxy/v2/stream"
	"github.com/Shopify/toxiproxy/v2/toxics"
	"github.com/rs/zerolog"
)

// Damage is what a link does to the connections that use it.
type Damage int32

// The kinds of damage.
const (
	Intact    Damage = iota
	Cut              // half of a request arrives, and the connection closes
	Stall            // nothing moves until the damage ends; then all of it does
	HalfOpen         // the connection carries nothing ever again, and neither end is told
	LostReply        // a request arrives, and the connection closes in place of the reply
)

// Link is a toxiproxy proxy in front of a server, or several that are damaged together.
type Link struct {
	// Addr is where clients of the first server connect.
	Addr   string
	damage atomic.Int32
	hits   atomic.Int64
}

// NewLink starts an intact link to a server on loopback.
func NewLink(tb TB, upstream string) *Link {
	// Toxiproxy's own toxics do not say whether they met any traffic.
	toxics.Register("valve", new(valve))
	l := &Link{}
	l.Addr = l.Extend(tb, upstream)
	return l
}

// Extend leads the link to a further server, and returns where its clients connect.
func (l *Link) Extend(tb TB, upstream string) (addr string) {
	proxy := toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), upstream, "127.0.0.1:0", upstream)
	for _, direction := range []string{"upstream", "downstream"} {
		added, err := proxy.Toxics.AddToxicJson(strings.NewReader(fmt.Sprintf(`{"type": "valve", "stream": %q}`, direction)))
		Must(tb, err)
		*added.Toxic.(*valve) = valve{link: l, replies: added.Direction == stream.Downstream}
	}
	Must(tb, proxy.Start())
	tb.Cleanup(func() {
		l.Set(Intact)
		proxy.Stop()
	})
	return proxy.Listen
}

// Set changes the link's damage.
func (l *Link) Set(d Damage) { l.damage.Store(int32(d)) }

// Hits counts the times that damage met data.
func (l *Link) Hits() int64 { return l.hits.Load() }

// valve is the toxic on one direction of a link. It is never removed, so it is never interrupted.
type valve struct {
	link    *Link
	replies bool
}

// Pipe carries one direction of one connection.
func (v *valve) Pipe(stub *toxics.ToxicStub) {
	defer stub.Close()
	broken := false
	for chunk := range stub.Input {
		if broken {
			continue
		}
		switch damage := Damage(v.link.damage.Load()); {
		case damage == Cut && !v.replies:
			chunk.Data = chunk.Data[:(len(chunk.Data)+1)/2]
			stub.Output <- chunk
			fallthrough
		case damage == LostReply && v.replies:
			stub.Close()
			fallthrough
		case damage == HalfOpen:
			v.link.hits.Add(1)
			broken = true
		case damage == Stall:
			v.link.hits.Add(1)
			for Damage(v.link.damage.Load()) == Stall {
				time.Sleep(10 * time.Millisecond)
			}
			fallthrough
		default:
			// If the far end has gone, nothing reads the output any more.
			broken = stub.WriteOutput(chunk, Patience) != nil
		}
	}
}
