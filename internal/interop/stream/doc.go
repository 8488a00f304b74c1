// Package stream tests the TCP guard with other people's programs: behind
// HAProxy, and beneath grpc-go and an SSH server.
package stream
