package wasmsniff

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/weir/weir/admission/wasmsniff/internal/meter"
	"github.com/weir/weir/internal/wholefile"
)

const (
	defaultFuel        = 10_000_000
	defaultMemory      = 16 << 20
	defaultConcurrency = 32 // or GOMAXPROCS, if that is less

	maxMemory     = 1 << 30
	maxModules    = 64
	maxModuleSize = 8 << 20
	maxConfigSize = 64 << 10

	extension = ".wasm"
)

// A Config says which modules a [Set] runs, and within what bounds. A bound
// that is zero takes its default.
type Config struct {
	// Modules are asked in this order.
	Modules []Module

	// Dir, if set, is a directory whose *.wasm files are asked after Modules,
	// in the order of their names. Hidden files are left out. It is an error
	// if there are none.
	Dir string

	// Pins maps the name of each module to the SHA-256 of its binary, in hex.
	// Unless it is nil, loading fails if a module is not listed or does not
	// match, or if a listed module is missing.
	Pins map[string]string

	// Fuel bounds the work of one module on one call, its start function
	// included. A plain instruction costs 1, and so do 8 bytes that are
	// filled, copied or grown. The default is 10,000,000.
	//
	// Go cannot preempt compiled WebAssembly, and a garbage collection waits
	// for it, so give no more than the modules need.
	Fuel int64

	// MaxMemory bounds the linear memory of one call, in bytes, rounded down
	// to 64 KiB pages. The default is 16 MiB.
	MaxMemory int64

	// Concurrency is how many calls run at once; others wait for their turn.
	// The default is GOMAXPROCS, up to 32.
	Concurrency int
}

// A Module is one sniffer. Set either File or Wasm.
type Module struct {
	// Name stands for the module in errors and in [Config.Pins], and must be
	// unique. It defaults to the base name of File without ".wasm".
	Name string

	// File is the path of the binary module, of at most 8 MiB.
	File string

	// Wasm is the binary module itself, of at most 8 MiB.
	Wasm []byte

	// Config is handed to the module on every call, and means whatever the
	// module says. It holds at most 64 KiB.
	Config string
}

// resolve returns c with its defaults filled in and with every module, those
// of Dir too, named, read and checked against its pin.
func (c Config) resolve() (Config, error) {
	c.Fuel = cmp.Or(c.Fuel, defaultFuel)
	c.MaxMemory = cmp.Or(c.MaxMemory, defaultMemory)
	c.Concurrency = cmp.Or(c.Concurrency, min(runtime.GOMAXPROCS(0), defaultConcurrency))
	switch {
	case c.Fuel < 0:
		return c, fmt.Errorf("Config.Fuel: %d: want a positive count, or 0 for the default", c.Fuel)
	case c.MaxMemory < meter.PageSize || c.MaxMemory > maxMemory:
		return c, fmt.Errorf("Config.MaxMemory: %d: want 64 KiB to 1 GiB, in bytes, or 0 for the default", c.MaxMemory)
	case c.Concurrency < 0:
		return c, fmt.Errorf("Config.Concurrency: %d: want a positive count, or 0 for the default", c.Concurrency)
	}

	found, err := listDir(c.Dir)
	if err != nil {
		return c, fmt.Errorf("Config.Dir: %w", err)
	}
	c.Modules = slices.Concat(c.Modules, found)
	if n := len(c.Modules); n == 0 || n > maxModules {
		return c, fmt.Errorf("%d modules: want 1 to %d, in Config.Modules or Config.Dir", n, maxModules)
	}
	names := make(map[string]bool)
	for i := range c.Modules {
		m := &c.Modules[i]
		if m.Name == "" && m.File != "" {
			m.Name = strings.TrimSuffix(filepath.Base(m.File), extension)
		}
		if m.Name == "" {
			return c, fmt.Errorf("Config.Modules[%d]: no name; set Name or File", i)
		}
		if names[m.Name] {
			return c, fmt.Errorf("two modules are named %q; rename or remove one", m.Name)
		}
		names[m.Name] = true
		if err := m.read(); err != nil {
			return c, fmt.Errorf("module %q: %w", m.Name, err)
		}
		if err := c.checkPin(*m); err != nil {
			return c, fmt.Errorf("Config.Pins[%q]: %w", m.Name, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Pins)) {
		if !names[name] {
			return c, fmt.Errorf("Config.Pins[%q]: no such module; restore it or remove the pin", name)
		}
	}
	return c, nil
}

func (c Config) checkPin(m Module) error {
	if c.Pins == nil {
		return nil
	}
	sum := sha256.Sum256(m.Wasm)
	actual := hex.EncodeToString(sum[:])
	switch pin, ok := c.Pins[m.Name]; {
	case !ok:
		return fmt.Errorf("not listed; remove the module or, if you trust it, pin its SHA-256, %s", actual)
	case !strings.EqualFold(pin, actual):
		return fmt.Errorf("%q: the module's SHA-256 is %s; restore the module or, if you trust it, change the pin", pin, actual)
	}
	return nil
}

func listDir(dir string) ([]Module, error) {
	if dir == "" {
		return nil, nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var found []Module
	for _, e := range entries {
		if name := e.Name(); strings.HasSuffix(name, extension) && !strings.HasPrefix(name, ".") {
			found = append(found, Module{File: filepath.Join(dir, name)})
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%q: no %s files; add one or leave Dir empty", dir, extension)
	}
	return found, nil
}

// read fills in m.Wasm. A file is read once, so the bytes that match a pin are
// the bytes that run.
func (m *Module) read() (err error) {
	if (m.File == "") == (len(m.Wasm) == 0) {
		return errors.New("set either File or Wasm")
	}
	if m.File != "" {
		m.Wasm, err = wholefile.Read(m.File, maxModuleSize>>20)
		if err != nil {
			return err
		}
	}
	if len(m.Wasm) > maxModuleSize {
		return errors.New("larger than 8 MiB; strip it, or build it for size")
	}
	if len(m.Config) > maxConfigSize {
		return fmt.Errorf("its Config has %d bytes: want at most %d", len(m.Config), maxConfigSize)
	}
	return nil
}
