package udpguard

import (
	"math"
	"slices"
	"syscall"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// attachFilter replaces the socket's filter with r's. If the operations make
// too long a program for the kernel, it settles for the size bounds.
func attachFilter(raw syscall.RawConn, r *rules) error {
	sizes := sizeFilter(r.config.MinDatagram, r.config.MaxDatagram)
	if attachProgram(raw, slices.Concat(sizes, operationFilter(r.operations))) == nil {
		return nil
	}
	return attachProgram(raw, append(sizes, accept))
}

func attachProgram(raw syscall.RawConn, program []bpf.Instruction) error {
	assembled, err := bpf.Assemble(program)
	if err != nil {
		return err
	}
	if len(assembled) > unix.BPF_MAXINSNS {
		return unix.E2BIG
	}
	filter := make([]unix.SockFilter, len(assembled))
	for i, in := range assembled {
		filter[i] = unix.SockFilter{Code: in.Op, Jt: in.Jt, Jf: in.Jf, K: in.K}
	}
	return control(raw, func(fd int) error {
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
	})
}

func detachFilter(raw syscall.RawConn) {
	_ = control(raw, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0) })
}

// A filter sees a datagram from its UDP header on, and returns how many bytes
// of it to keep.
var (
	accept     = bpf.RetConstant{Val: math.MaxUint32}
	drop       = bpf.RetConstant{Val: 0}
	loadLength = bpf.LoadExtension{Num: bpf.ExtLen}
)

// sizeFilter drops what is out of bounds, and goes on with the rest.
func sizeFilter(least, most int) []bpf.Instruction {
	return []bpf.Instruction{
		loadLength,
		bpf.JumpIf{Cond: bpf.JumpLessThan, Val: uint32(udpHeader + least), SkipTrue: 1},
		bpf.JumpIf{Cond: bpf.JumpLessOrEqual, Val: uint32(udpHeader + most), SkipTrue: 1},
		drop,
	}
}

// operationFilter does what rules.find does, and checks the operation's sizes.
func operationFilter(operations []operation) (program []bpf.Instruction) {
	if !slices.ContainsFunc(operations, func(op operation) bool { return len(op.match) > 0 }) {
		return []bpf.Instruction{accept} // a function may be naming them
	}
	for _, op := range operations {
		verdict := append(sizeFilter(op.minSize, op.maxSize), accept)
		if len(op.match) == 0 {
			return append(program, verdict...)
		}
		for _, p := range op.match {
			program = append(program, p.filter(verdict)...)
		}
	}
	return append(program, drop)
}

// filter runs then if the pattern fits, and otherwise skips it. It is built
// from the end, so that each test knows how far to jump; the longest pattern
// stays well within a jump's 255 instructions.
func (p *pattern) filter(then []bpf.Instruction) []bpf.Instruction {
	for end := len(p.want); end > 0; {
		size := 1
		if end >= 4 {
			size = 4
		}
		start := end - size
		var want, mask uint32
		for i := start; i < end; i++ {
			want, mask = want<<8|uint32(p.want[i]), mask<<8|uint32(p.mask[i])
		}
		then = append([]bpf.Instruction{
			bpf.LoadAbsolute{Off: uint32(udpHeader + p.offset + start), Size: size},
			bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: mask},
			bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: want, SkipTrue: uint8(len(then))},
		}, then...)
		end = start
	}
	// A load past the end would drop a datagram that a later pattern fits.
	return append([]bpf.Instruction{
		loadLength,
		bpf.JumpIf{Cond: bpf.JumpLessThan, Val: uint32(udpHeader + p.offset + len(p.want)), SkipTrue: uint8(len(then))},
	}, then...)
}
