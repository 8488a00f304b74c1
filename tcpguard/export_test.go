package tcpguard

var (
	ParseHeader    = parseHeader
	ErrShortHeader = errShortHeader
)
