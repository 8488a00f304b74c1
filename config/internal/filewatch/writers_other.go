//go:build !linux

package filewatch

// writers knows nothing here, so a file is judged by its size and time alone.
type writers struct{}

func (writers) look([]string) map[string]State { return map[string]State{} }

func (writers) close() {}
