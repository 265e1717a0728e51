// Package stores tests the built-in stores against the model in storetest, and
// behind a faulty network. It has no code of its own.
package stores
