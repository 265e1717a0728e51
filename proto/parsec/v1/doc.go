// Package parsecv1 holds the messages of Parsec's RPC service, generated from
// parsec.proto. Package parsecv1connect has the client.
package parsecv1
