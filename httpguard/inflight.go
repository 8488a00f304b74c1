package httpguard

import (
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/weir/weir/admission"
)

// inFlight lets Release and Hold find the requests that hold slots and need
// nothing else. Those have no visit, because a context value would allocate.
var inFlight registry

// A mark recognises a request in its copies by the memory that they share.
// Whoever has a copy keeps that memory from being reused, so a goroutine that
// outlives its request can never be taken for another.
type mark struct {
	target *byte          // the bytes of RequestURI, which HTTP/2 may share among requests
	header unsafe.Pointer // the map, which WithContext keeps
	unique unsafe.Pointer // something of this request alone that Clone keeps too
}

func markOf(r *http.Request) mark {
	m := mark{header: reflect.ValueOf(r.Header).UnsafePointer()}
	if r.RequestURI != "" {
		m.target = unsafe.StringData(r.RequestURI)
	}
	if hasRequestLine(r) {
		m.unique = unsafe.Pointer(m.target) // each request line is a new string
	} else if body := reflect.ValueOf(r.Body); r.ProtoMajor > 1 && body.Kind() == reflect.Pointer {
		m.unique = body.UnsafePointer() // each stream has a body, even if it is empty
	}
	return m
}

// hasRequestLine reports whether RequestURI and Proto are still neighbours in
// the line that an HTTP/1 server read, and so not a constant that some
// middleware gives to many requests.
func hasRequestLine(r *http.Request) bool {
	address := func(s string) uintptr { return uintptr(unsafe.Pointer(unsafe.StringData(s))) }
	return r.ProtoMajor == 1 && address(r.RequestURI)+uintptr(len(r.RequestURI)+len(" ")) == address(r.Proto)
}

func (m mark) matches(o mark) bool {
	return m.target == o.target && (m.header != nil && m.header == o.header || m.unique != nil && m.unique == o.unique)
}

const stripeBits = 7

type registry [1 << stripeBits]stripe

// A stripe's entries keep their places, so adding and removing search nothing.
type stripe struct {
	mu      sync.Mutex
	entries []entry
	free    []int
	_       [8]byte // fills the cache line
}

type entry struct {
	mark   mark
	ticket admission.Ticket
	lease  *lease // nil until Hold is called
}

func (reg *registry) stripe(m mark) *stripe {
	return &reg[uint64(uintptr(unsafe.Pointer(m.target)))*0x9e3779b97f4a7c15>>(64-stripeBits)]
}

// serve runs next with r registered, and ends its ticket unless that is held.
func (reg *registry) serve(w http.ResponseWriter, r *http.Request, next http.Handler, t admission.Ticket) {
	m := markOf(r)
	s := reg.stripe(m)
	defer s.remove(s.add(m, t))
	next.ServeHTTP(w, r)
}

func (s *stripe) add(m mark, t admission.Ticket) int {
	s.mu.Lock()
	i := len(s.entries)
	if last := len(s.free) - 1; last >= 0 {
		i, s.free = s.free[last], s.free[:last]
	} else {
		s.entries = append(s.entries, entry{})
	}
	s.entries[i].mark, s.entries[i].ticket = m, t
	s.mu.Unlock()
	return i
}

func (s *stripe) remove(i int) {
	s.mu.Lock()
	e := &s.entries[i]
	ticket, lease := e.ticket, e.lease
	*e = entry{}
	s.free = append(s.free, i)
	s.mu.Unlock()
	if lease != nil {
		lease.leave()
	} else {
		ticket.Done()
	}
}

// each calls f, under a lock, with r's entry for each guard that made one.
func (reg *registry) each(r *http.Request, f func(*entry)) {
	m := markOf(r)
	s := reg.stripe(m)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range s.entries {
		if e := &s.entries[i]; e.mark.matches(m) {
			f(e)
		}
	}
}

// A lease ends a ticket when the last of its users leaves.
type lease struct {
	ticket admission.Ticket
	users  atomic.Int32
}

// start gives the lease its first user.
func (l *lease) start(t admission.Ticket) *lease {
	l.ticket = t
	l.users.Store(1)
	return l
}

// join adds a user, unless the ticket has ended.
func (l *lease) join() bool {
	for n := l.users.Load(); n > 0; n = l.users.Load() {
		if l.users.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

func (l *lease) leave() {
	if l.users.Add(-1) == 0 {
		l.ticket.Done()
	}
}
