package proxy

import (
	"context"
	"io"
	"net/http"
)

// A download is the body of the upstream's response. One of a declared length must keep
// coming. Any other may be a stream, which by default may be silent while its client stays.
type download struct {
	io.ReadCloser
	exchange *exchange
	response *http.Response
	read     int64
	timed    bool // the upstream's timeout holds for each read
	buffered bool // ReverseProxy does not flush it
	awaited  bool // its first byte, until which the upstream is taken to be working
}

func (b *download) Read(p []byte) (int, error) {
	x := b.exchange
	if b.read > 0 && b.read < b.response.ContentLength {
		b.flush() // the rest may be long in coming
	}
	n, err := b.readInTime(p)
	b.read += int64(n)
	if b.awaited && n > 0 && err == nil {
		b.awaited = false
		x.watchdog.afterHangUp(x.in.Context(), streamAfter) // a client that has only closed its own side still reads
	}
	if err == nil || err == io.EOF { //nolint:errorlint // a Reader does not wrap it
		return n, err
	}
	x.brokeOff(err)
	if x.isGRPC && x.reply.failure == cutShort {
		// A reset would read as Internal, for which no client connects again.
		status := http.StatusBadGateway
		if x.isOverdue() {
			status = http.StatusGatewayTimeout
		}
		b.response.Trailer = http.Header{}
		setGRPCCode(b.response.Trailer, status)
		return n, io.EOF
	}
	b.flush()                  // a client that has had no byte would send its request again
	return n, context.Canceled // which ReverseProxy does not log
}

func (b *download) readInTime(p []byte) (int, error) {
	if b.timed {
		d := &b.exchange.watchdog
		d.allowForBody(d.limit)
		defer d.allowForBody(never) // the client's pace is not the upstream's fault
	}
	return b.ReadCloser.Read(p)
}

func (b *download) flush() {
	if b.buffered {
		_ = http.NewResponseController(&b.exchange.w).Flush() // if it fails, so does the next write
	}
}

// Close does not wait for the rest of the request, as HTTP/2's transport would. The client
// of a stream may have nothing to send, and must still hear that the stream has ended.
func (b *download) Close() error {
	if b.response.ProtoMajor == 2 && b.exchange.upload != nil {
		b.exchange.reply.stop(nil)
	}
	return b.ReadCloser.Close()
}
