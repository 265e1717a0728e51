// Package manual tests the README and the pages under docs: their links, Go
// samples, config files and commands. It has no code of its own.
package manual
