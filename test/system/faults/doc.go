// Faults tests the promise that an accepted message is delivered or can be
// found. It runs parsec processes against real servers on loopback, breaks both
// while messages flow, and audits its own record of what happened.
//
//	go -C test/system run ./faults [-short | -soak [-for DURATION]] [-seed N] [-sites NAME,…]
//
// It needs Linux. test/README.md describes the method.
package main
