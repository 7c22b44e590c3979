package frit

// #cgo LDFLAGS: -L${SRCDIR} -lfrit_c
// #cgo linux LDFLAGS: -lm -ldl -lrt -lutil
// #include "abi.h"
import "C"

import (
	"context"
	"iter"
	"reflect"
	"unsafe"
)

// canceller is an object of the class Cancel, which a context stands for.
type canceller object

func (it *canceller) handle() *object {
	return (*object)(it)
}

// call runs a method of the table.
func call[Result any](ctx context.Context, method string, arguments ...any) (result Result, err error) {
	items, err := putAll(elements(reflect.ValueOf(arguments)), 0)
	if err != nil {
		return result, err
	}
	var cancel *C.frit_item
	if ctx.Done() != nil {
		it := must[*canceller]("Cancel.new")
		defer it.handle().close()
		cancel = it.owner.share()
		defer C.frit_item_free(cancel)
		// This fails only if the call has ended meanwhile.
		trigger := func() { _ = do(context.Background(), "Cancel.cancel", it) }
		if ctx.Err() != nil {
			trigger()
		}
		defer context.AfterFunc(ctx, trigger)()
	}

	item := C.frit_call(chars(method+"\x00"), unsafe.SliceData(items), C.size_t(len(items)), cancel)
	defer C.frit_item_free(item)
	if C.frit_item_tag(item) != C.FRIT_ERROR {
		get(item, reflect.ValueOf(&result).Elem())
		return result, nil
	}
	failure := &Error{Kind: ErrorKind(C.frit_item_to_int(item)), Message: string(data(item))}
	if failure.Kind == ErrCancelled {
		failure.cause = ctx.Err()
	}
	return result, failure
}

// do is for a method without a result.
func do(ctx context.Context, method string, arguments ...any) error {
	_, err := call[struct{}](ctx, method, arguments...)
	return err
}

// must is for a method without arguments, which has no way to fail.
func must[Result any](method string) Result {
	result, err := call[Result](context.Background(), method)
	if err != nil {
		panic(err)
	}
	return result
}

// build is for an op, whose value holds its error.
func build(method string, arguments ...any) *Value {
	value, err := call[*Value](context.Background(), method, arguments...)
	if err != nil {
		return &Value{err: err}
	}
	return value
}

// stream yields what next gives, until that is nothing.
func stream[Element any](ctx context.Context, next string, source class) iter.Seq2[Element, error] {
	return func(yield func(Element, error) bool) {
		for {
			element, err := call[*Element](ctx, next, source)
			if err != nil {
				yield(*new(Element), err)
			}
			if element == nil || !yield(*element, nil) {
				return
			}
		}
	}
}
