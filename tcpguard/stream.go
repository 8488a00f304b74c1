package tcpguard

import (
	"cmp"
	"errors"
	"io"
	"os"
	"time"

	"github.com/weir/weir/internal/piecewise"
)

// piece is the most that is sent in one call while the watchdog runs, which
// cannot see the progress inside a call.
const piece = 256 << 10

func (c *conn) Read(p []byte) (int, error) {
	if c.metered() {
		return c.readMetered(p)
	}
	return c.read(p)
}

func (c *conn) read(p []byte) (n int, err error) {
	c.beginCall()
	if c.buffered.Load() && c.ctx.Err() == nil {
		n, err = c.readUnread(p)
	}
	if n == 0 && err == nil {
		n, err = c.Conn.Read(p)
	}
	c.endCall(n)
	return n, err
}

// readUnread minds the deadline itself: the socket's may fire a little later, and
// its bytes must not overtake these.
func (c *conn) readUnread(p []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	if c.in.isPastDeadline() {
		return 0, c.opError("read", os.ErrDeadlineExceeded)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	if len(c.unread) == 0 {
		c.unread = nil
		c.buffered.Store(false)
	}
	return n, nil
}

func (c *conn) SetDeadline(t time.Time) error {
	c.in.setDeadline(t)
	c.out.setDeadline(t)
	return c.Conn.SetDeadline(t)
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.out.setDeadline(t)
	return c.Conn.SetWriteDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.in.setDeadline(t)
	return c.Conn.SetReadDeadline(t)
}

func (c *conn) Write(p []byte) (written int, err error) {
	if !c.watched() && !c.metered() {
		return c.Conn.Write(p)
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	return piecewise.Write(p, cmp.Or(c.rules.meterPiece, piece), func(p []byte) (int, error) {
		if c.metered() && len(p) > 0 {
			if err := c.pay("write", &c.out, len(p)); err != nil {
				return 0, err
			}
		}
		c.beginCall()
		n, err := c.Conn.Write(p)
		c.endCall(n)
		return n, err
	})
}

// ReadFrom keeps sendfile within reach of [io.Copy] and net/http.
func (c *conn) ReadFrom(r io.Reader) (written int64, err error) {
	socket, direct := c.Conn.(io.ReaderFrom)
	direct = direct && !c.metered()
	if direct && !c.watched() {
		return socket.ReadFrom(r)
	}
	if !direct || !piecewise.IsFile(r) {
		return io.Copy(struct{ io.Writer }{c}, r)
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	return piecewise.SendFile(r, piece, func(r io.Reader) (int64, error) {
		c.beginCall()
		n, err := socket.ReadFrom(r)
		c.endCall(int(n))
		return n, err
	})
}

// CloseWrite shuts down the sending side. The slots are held until Close.
func (c *conn) CloseWrite() error {
	if socket, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return socket.CloseWrite()
	}
	return errors.ErrUnsupported
}

// CloseRead shuts down the receiving side. The slots are held until Close.
func (c *conn) CloseRead() error {
	if socket, ok := c.Conn.(interface{ CloseRead() error }); ok {
		return socket.CloseRead()
	}
	return errors.ErrUnsupported
}
