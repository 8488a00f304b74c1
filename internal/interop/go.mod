module github.com/weir/weir/internal/interop

go 1.26.0

replace github.com/weir/weir => ../..

require github.com/weir/weir v0.0.0
