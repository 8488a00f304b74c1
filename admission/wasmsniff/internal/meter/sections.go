package meter

import "slices"

// A module is what the sections read so far tell the later ones.
type module struct {
	maxPages uint32
	start    []byte // the start section, if any

	typeParams []uint32 // how many parameters each type has
	funcParams []uint32 // and each function
	arity      uint32   // the most parameters and results that a type has
	globals    uint32   // the module's own; the meter's come after them
	mutable    uint32   // how many of those can change
	slots      int64    // of the functions rewritten so far
	tangle     int64    // likewise, beyond what their size allows them
}

func (m *module) fuelGlobal() uint32  { return m.globals }
func (m *module) stackGlobal() uint32 { return m.globals + 1 }

func (m *module) typeSection(r *reader) []byte {
	whole := r.rest
	valueTypes := func(what string) uint32 {
		n := r.count(what, maxArity)
		for range n {
			r.valueType()
		}
		return n
	}
	for range r.count("types", maxFunctions) {
		if form := r.byte(); form != typeFunc {
			r.unsupported("type form", uint32(form))
		}
		params, results := valueTypes("parameters"), valueTypes("results")
		m.typeParams = append(m.typeParams, params)
		m.arity = max(m.arity, params+results)
	}
	return whole
}

func (*module) importSection(r *reader) []byte {
	if r.u32() > 0 {
		from, name := r.sized(), r.sized()
		r.failf("%.64q from %.64q: a sniffer may import nothing; build it without WASI", name, from)
	}
	return nil
}

func (m *module) functionSection(r *reader) []byte {
	whole := r.rest
	for range r.count("functions", maxFunctions) {
		i := r.index("type", uint32(len(m.typeParams)))
		if r.err != nil {
			return nil
		}
		m.funcParams = append(m.funcParams, m.typeParams[i])
	}
	return whole
}

// tableSection gives each table a greatest size: its initial size, and an even
// share of the room that the initial sizes leave.
func (*module) tableSection(r *reader) []byte {
	tables := make([]struct {
		refType           byte
		initial, greatest uint32
	}, r.count("tables", maxTables))
	var total uint64
	for i := range tables {
		t := &tables[i]
		t.refType = r.refType()
		t.initial, t.greatest = r.limits()
		total += uint64(t.initial)
	}
	if total > maxElements {
		r.failf("%d table elements: the limit is %d", total, maxElements)
		return nil
	}
	out := appendU32(nil, uint32(len(tables)))
	for _, t := range tables {
		share := uint32(maxElements-total) / uint32(len(tables))
		out = appendLimits(append(out, t.refType), t.initial, min(t.greatest, t.initial+share))
	}
	return out
}

func (m *module) memorySection(r *reader) []byte {
	if r.count("memories", 1) == 0 {
		return nil
	}
	initial, greatest := r.limits()
	if initial > m.maxPages {
		r.failf("starts with %d bytes: the limit is %d; link with less memory or raise MaxMemory",
			uint64(initial)*PageSize, uint64(m.maxPages)*PageSize)
	}
	return appendLimits([]byte{1}, initial, min(greatest, m.maxPages))
}

func (m *module) globalSection(r *reader) []byte {
	m.globals = r.count("globals", maxGlobals)
	own := r.rest
	for range m.globals {
		r.valueType()
		if r.byte() != 0 {
			m.mutable++
		}
		r.constant()
	}
	counter := []byte{typeI64, 1, opI64Const, 0, opEnd}
	return slices.Concat(appendU32(nil, m.globals+2), own, counter, counter)
}

const (
	exportFunction = 0
	exportGlobal   = 3
)

// exportSection adds the meter's exports.
func (m *module) exportSection(r *reader) []byte {
	n := r.count("exports", maxFunctions)
	out := slices.Clone(r.rest)
	for range n {
		name, _, _ := r.sized(), r.byte(), r.u32()
		switch string(name) {
		case FuelExport, StackExport, StartExport:
			r.failf("the name %q is reserved; rename the export", name)
		}
	}
	add := func(name string, kind byte, index []byte) {
		out = append(append(appendSized(out, []byte(name)), kind), index...)
		n++
	}
	add(FuelExport, exportGlobal, appendU32(nil, m.fuelGlobal()))
	add(StackExport, exportGlobal, appendU32(nil, m.stackGlobal()))
	if m.start != nil {
		add(StartExport, exportFunction, m.start)
	}
	return append(appendU32(nil, n), out...)
}

// startSection drops the section: a start function that ran during
// instantiation would run before the host could give it fuel.
func (m *module) startSection(r *reader) []byte {
	r.index("function", uint32(len(m.funcParams)))
	return nil
}

func (*module) elementSection(r *reader) []byte {
	const (
		inactive    = 1 << iota // passive or declared
		namesTable              // if active
		expressions             // rather than function indexes
	)
	whole := r.rest
	var total uint32
	for range r.count("segments", maxSegments) {
		flags := r.u32()
		if flags > inactive|namesTable|expressions {
			r.unsupported("segment kind", flags)
		}
		if flags&inactive == 0 {
			if flags&namesTable != 0 {
				r.u32()
			}
			r.constant()
		}
		switch {
		case flags&(inactive|namesTable) == 0:
		case flags&expressions != 0:
			r.refType()
		default:
			r.byte()
		}
		n := r.count("elements", maxElements)
		total += n
		if total > maxElements {
			r.failf("%d elements: the limit is %d", total, maxElements)
		}
		for range n {
			if flags&expressions != 0 {
				r.constant()
			} else {
				r.u32()
			}
		}
	}
	return whole
}

func (*module) dataCountSection(r *reader) []byte { return appendU32(nil, r.u32()) }

func (m *module) codeSection(r *reader) []byte {
	n := r.count("functions", maxFunctions)
	if int(n) != len(m.funcParams) {
		r.failf("%d bodies for %d functions", n, len(m.funcParams))
	}
	out := appendU32(nil, n)
	for i, params := range m.funcParams {
		body, err := m.rewriteFunction(r.sized(), params)
		if err != nil {
			r.failf("function %d: %w", i, err)
			return nil
		}
		out = appendSized(out, body)
	}
	if m.tangle > maxTangle {
		r.failf("a function has so many branches that it would take seconds to compile; split it, or build with less inlining")
	}
	return out
}

func (*module) dataSection(r *reader) []byte {
	const active, passive, activeInMemory = 0, 1, 2
	whole := r.rest
	for range r.count("segments", maxSegments) {
		switch kind := r.u32(); kind {
		case activeInMemory:
			r.index("memory", 1)
			r.constant()
		case active:
			r.constant()
		case passive:
		default:
			r.unsupported("segment kind", kind)
		}
		r.sized()
	}
	return whole
}
