package wasmsniff

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/admission/wasmsniff/internal/meter"
)

// instanceConfig makes instances that have no name, so that many can exist at
// once, and that run nothing by themselves. No module can reach the random
// source; giving one spares wazero from seeding its own on every call.
var instanceConfig = wazero.NewModuleConfig().WithName("").WithStartFunctions().WithRandSource(strings.NewReader(""))

// A program is a metered and compiled Module.
type program struct {
	name     string
	config   []byte
	fuel     int64
	runtime  wazero.Runtime
	code     wazero.CompiledModule
	hasStart bool
}

func compile(runtime wazero.Runtime, m Module, cfg Config) (p *program, err error) {
	metered, customs, err := meter.Rewrite(m.Wasm, uint32(cfg.MaxMemory/meter.PageSize))
	if err != nil {
		return nil, err
	}
	if err := checkVersion(customs); err != nil {
		return nil, err
	}
	// A file that trips a bug in the compiler must not take down the server
	// that is reloading it.
	defer func() {
		if r := recover(); r != nil {
			p, err = nil, fmt.Errorf("cannot be compiled: %v", r)
		}
	}()
	code, err := runtime.CompileModule(context.Background(), metered)
	if err != nil {
		return nil, err
	}
	if err := checkExports(code); err != nil {
		return nil, err
	}
	p = &program{name: m.Name, config: []byte(m.Config), fuel: cfg.Fuel, runtime: runtime, code: code}
	_, p.hasStart = code.ExportedFunctions()[meter.StartExport]

	// Starting does not depend on the input: what fails now would always fail.
	if err := p.withInstance(func(instance) error { return nil }); err != nil {
		return nil, fmt.Errorf("cannot start: %w", err)
	}
	return p, nil
}

func (p *program) sniff(first []byte) (hint admission.Hint, err error) {
	err = p.withInstance(func(in instance) error {
		alloc := in.ExportedFunction(allocExport)
		firstAt, err := in.place(alloc, first)
		if err != nil {
			return err
		}
		configAt, err := in.place(alloc, p.config)
		if err != nil {
			return err
		}
		result, err := in.call(in.ExportedFunction(sniffExport), firstAt, uint64(len(first)), configAt, uint64(len(p.config)))
		if err != nil || result == 0 {
			return err
		}
		answer, ok := in.Memory().Read(uint32(result>>32), uint32(result))
		if !ok {
			return badAnswer("it lies outside the module's memory")
		}
		hint, err = decodeAnswer(answer)
		return err
	})
	return hint, err
}

// An instance is one use of a program, with its own memory, tables and globals.
type instance struct {
	api.Module
	fuel, stack api.MutableGlobal
}

// withInstance makes an instance, runs its start function, calls use, and
// discards the instance.
func (p *program) withInstance(use func(instance) error) error {
	mem := memories.Get().(*memory)
	defer mem.recycle()
	ctx := experimental.WithMemoryAllocator(context.Background(), mem)
	mod, err := p.runtime.InstantiateModule(ctx, p.code, instanceConfig)
	if err != nil {
		return fmt.Errorf("%w: %w", errTrap, err)
	}
	defer mod.Close(ctx)

	in := instance{
		Module: mod,
		fuel:   mod.ExportedGlobal(meter.FuelExport).(api.MutableGlobal),
		stack:  mod.ExportedGlobal(meter.StackExport).(api.MutableGlobal),
	}
	in.fuel.Set(uint64(p.fuel))
	if p.hasStart {
		if _, err := in.call(mod.ExportedFunction(meter.StartExport)); err != nil {
			return err
		}
	}
	return use(in)
}

// place copies data to where the module's alloc says, and returns the address.
func (in instance) place(alloc api.Function, data []byte) (uint64, error) {
	if len(data) == 0 {
		return 0, nil
	}
	result, err := in.call(alloc, uint64(len(data)))
	if err != nil {
		return 0, err
	}
	at := api.DecodeU32(result)
	if !in.Memory().Write(at, data) {
		return 0, badAnswer("alloc gave a region outside the module's memory")
	}
	return uint64(at), nil
}

// call runs f on the fuel that is left, and returns its result if it has one.
func (in instance) call(f api.Function, params ...uint64) (uint64, error) {
	var values [4]uint64
	copy(values[:], params)
	in.stack.Set(meter.Stack)
	switch err := f.CallWithStack(context.Background(), values[:]); {
	case int64(in.fuel.Get()) < 0:
		return 0, errFuel
	case err == nil:
		return values[0], nil
	case int64(in.stack.Get()) < 0:
		return 0, fmt.Errorf("%w: out of stack", errTrap)
	default:
		// Unwrapping leaves out the stack trace, whose shape the peer steers.
		return 0, fmt.Errorf("%w: %w", errTrap, cmp.Or(errors.Unwrap(err), err))
	}
}
