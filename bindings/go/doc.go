// Package frit runs, bakes and trains models, and builds graphs, through frit's native library.
//
// A call that may take long has a [context.Context]. Objects may be shared by goroutines, and are freed by Close or by
// the garbage collector. The ops of a graph give no error of their own: see [Value.Err].
package frit

// Ptr sets an option that is a number or a bool, as in ChatOptions{Temperature: Ptr(0.0)}.
func Ptr[T any](value T) *T {
	return &value
}
