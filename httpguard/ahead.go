package httpguard

import (
	"bytes"
	"io"
	"net/http"
	"reflect"
	"time"
)

// mostAhead bounds what a waiting request keeps in memory.
const mostAhead = 16 << 10

// An aheadBody is read while its request waits for a limit. An HTTP/1 server notices a
// hang-up only once the body has been read, so without that a request whose client has gone
// would keep its place in the line, be charged and run.
type aheadBody struct {
	source io.ReadCloser
	conn   deadliner
	done   chan struct{} // the rest may be used once it is closed
	read   bytes.Buffer
	err    error // that ended the reading; nil if there is more
}

// readAhead starts to read body, which is r's or wraps that. It returns nil if that would
// not help. Otherwise stop must be called before the server gets the connection back.
func readAhead(w http.ResponseWriter, r *http.Request, body io.ReadCloser) *aheadBody {
	// A body of another type may be some middleware's, or wait for a 100 Continue.
	isServers := reflect.TypeOf(untimed(r.Body)) == serverBody()
	conn, canInterrupt := ability[deadliner](w)
	if r.ProtoMajor != 1 || r.ContentLength > mostAhead || !isServers || !canInterrupt {
		return nil
	}
	b := &aheadBody{source: body, conn: conn, done: make(chan struct{})}
	go func() {
		defer close(b.done)
		_, b.err = io.CopyN(&b.read, body, mostAhead+1)
	}()
	return b
}

func (b *aheadBody) Read(p []byte) (int, error) {
	<-b.done
	switch {
	case b.read.Len() > 0:
		return b.read.Read(p)
	case b.err != nil:
		return 0, b.err
	}
	return b.source.Read(p)
}

func (b *aheadBody) Close() error {
	<-b.done
	return b.source.Close()
}

// stop ends the reading, and with it the connection of a client that has stalled. The
// server would interrupt the read itself, and then wait for the rest with no deadline.
func (b *aheadBody) stop(h http.Header) {
	const moment = 25 * time.Millisecond // for a body that is on its way
	select {
	case <-b.done:
	case <-time.After(moment):
		h.Set("Connection", "close")
		_ = b.conn.SetReadDeadline(time.Unix(1, 0))
		<-b.done
	}
}

// isComplete reports whether the whole body has come.
func (b *aheadBody) isComplete() bool {
	select {
	case <-b.done:
		return b.err == io.EOF //nolint:errorlint // CopyN returns it as it is
	default:
		return false
	}
}
