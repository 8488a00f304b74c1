package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// version says what this program was built from. Go stamps a tag, or a pseudo-version
// that ends in the commit.
func version() string {
	module := "(unknown)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		module = info.Main.Version
	}
	return fmt.Sprintf("weir %s %s %s/%s", module, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
