package rig

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
)

// Files counts a server's descriptors by what they are for.
type Files struct {
	// Callers, Stores and Receivers are TCP connections.
	Callers, Stores, Receivers int
	Others                     int
}

// OpenFiles sorts the server's descriptors. A connection that it made to any
// address but those of stores is taken to be to a receiver.
func (s *Server) OpenFiles(stores []string) (files Files) {
	descriptors, err := os.ReadDir(s.proc("fd"))
	Must(s.tb, err)
	var targets []string
	for _, descriptor := range descriptors {
		if target, err := os.Readlink(s.proc("fd/" + descriptor.Name())); err == nil {
			targets = append(targets, target)
		}
	}
	sockets := s.sockets()
	for _, target := range targets {
		switch socket, isTCP := sockets[target]; {
		case !isTCP, socket.remote.Port == 0:
			files.Others++
		case socket.local.String() == s.addr:
			files.Callers++
		case slices.Contains(stores, socket.remote.String()):
			files.Stores++
		default:
			files.Receivers++
		}
	}
	return files
}

type socket struct{ local, remote net.TCPAddr }

// sockets returns the machine's TCP sockets, by the name that a descriptor links to. All are taken to be on loopback.
func (p *Process) sockets() map[string]socket {
	sockets := map[string]socket{}
	for line := range strings.Lines(read(p.tb, p.proc("net/tcp"))) {
		const inodeField = 9
		fields, loopback := strings.Fields(line), net.IPv4(127, 0, 0, 1)
		found := socket{net.TCPAddr{IP: loopback}, net.TCPAddr{IP: loopback}}
		if _, err := fmt.Sscanf(fields[1]+" "+fields[2], "%x:%x %x:%x", new(uint32), &found.local.Port, new(uint32), &found.remote.Port); err == nil {
			sockets["socket:["+fields[inodeField]+"]"] = found
		}
	}
	return sockets
}
