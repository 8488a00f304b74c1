// Package web tests httpguard under other people's routers, clients and
// proxies, and measures it beside other limiters' middleware.
package web
