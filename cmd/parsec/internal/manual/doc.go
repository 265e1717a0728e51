// Package manual tests the commands and config files in the manual against the
// binary's own. It has no code of its own, and test/manual tests the rest.
package manual
