// Package option lets one list of options carry settings for several layers,
// so that the shared ones are declared once and a guard can add its own.
package option

// An Option changes the settings of one layer.
type Option interface{ option() }

// For is an option for the layer whose settings are a T.
type For[T any] func(*T)

func (For[T]) option() {}

// Apply applies the options meant for settings, and returns the others.
func Apply[T any](settings *T, opts []Option) (rest []Option) {
	for _, o := range opts {
		if set, ok := o.(For[T]); ok {
			set(settings)
		} else if o != nil {
			rest = append(rest, o)
		}
	}
	return rest
}
