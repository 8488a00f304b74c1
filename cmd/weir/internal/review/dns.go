package review

import (
	"fmt"
	"io"

	"github.com/weir/weir/udpguard/dnslimit"
)

// reviewDNS notes the settings of the dns section, if the file has one.
func (r *Review) reviewDNS(c dnslimit.Config) error {
	if !r.written("dns") {
		return nil
	}
	c, err := c.Resolve()
	r.dns = plain(c)
	r.warnOfWide("dns.exempt", c.Exempt, "a forger can aim any amount of traffic at it; list only your own resolvers and secondaries")
	return err
}

func (r *Review) printDNS(w io.Writer) {
	if r.dns == nil {
		return
	}
	fmt.Fprintln(w, "dns")
	for _, setting := range r.dns {
		fmt.Fprintf(w, "  %s\n", spell(setting))
	}
	fmt.Fprint(w, "  needs from the program: dnslimit.New, on top of the UDP guard\n\n")
}
