// Package keying works out who is asking.
//
// A [Resolver] finds the client's address behind trusted proxies. [Address]
// and [Network] turn an address into a [Key], and [ID] and [Secret] name an
// [Identity] that the application knows, such as a tenant or an API key.
package keying
