package proxy

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// A Target is where the upstream listens, and what it speaks.
type Target struct {
	Scheme string // http, https or h2c
	Host   string // with any port; "localhost" on a Unix socket
	Socket string // the path of a Unix socket, or empty
}

var socketSchemes = map[string]string{"unix": "http", "unix+h2c": "h2c"}

// ParseUpstream reads the value of --to. A bare HOST:PORT means http.
func ParseUpstream(text string) (*Target, error) {
	if prefix, path, _ := strings.Cut(text, ":"); socketSchemes[prefix] != "" {
		return parseSocket(socketSchemes[prefix], strings.TrimPrefix(path, "//"))
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || !slices.Contains([]string{"http", "https", "h2c"}, u.Scheme) {
		return nil, errors.New("want http://, https:// or h2c:// and a host, such as http://127.0.0.1:3000, or unix:PATH")
	}
	if port, err := strconv.ParseUint(cmp.Or(u.Port(), "80"), 10, 16); err != nil || port == 0 {
		return nil, errors.New("want a port from 1 to 65535")
	}
	if u.User != nil || u.RawQuery != "" || u.Fragment != "" || len(u.Path) > 1 {
		return nil, errors.New("requests are passed on as they were sent; remove the path, query or user")
	}
	return &Target{Scheme: u.Scheme, Host: u.Host}, nil
}

func parseSocket(scheme, path string) (*Target, error) {
	const longest = 107 // Linux's sun_path, less its NUL
	if path == "" || len(path) > longest {
		return nil, errors.New("want the socket's path, of at most 107 bytes, as in unix:/run/app.sock")
	}
	return &Target{Scheme: scheme, Host: "localhost", Socket: path}, nil
}

func (t *Target) String() string {
	switch {
	case t.Socket == "":
		return t.Scheme + "://" + t.Host
	case t.Scheme == "h2c":
		return "unix+h2c:" + t.Socket
	}
	return "unix:" + t.Socket
}

// isListener reports whether t plainly names own, so that requests would go in a circle.
func (t *Target) isListener(own *net.TCPAddr) bool {
	to := url.URL{Host: t.Host}
	ip := net.ParseIP(to.Hostname())
	if to.Hostname() == "localhost" {
		ip = net.IPv4(127, 0, 0, 1)
	}
	sameHost := ip.Equal(own.IP) || ip.IsLoopback() && own.IP.IsUnspecified()
	usualPort := "80"
	if t.Scheme == "https" {
		usualPort = "443"
	}
	return t.Socket == "" && sameHost && cmp.Or(to.Port(), usualPort) == strconv.Itoa(own.Port)
}
