// Package rpc carries a service.Service over Connect and gRPC. Serve is the
// server's side and Dial the client's, whose results and error codes are those
// of the service itself.
package rpc
