package frit

// #include "abi.h"
import "C"

import (
	"runtime"
	"sync"
)

// object is what each class is made of. Copies of one have the same owner, so none can be left dangling.
type object struct {
	owner *owner
	// Why a Value could not be built.
	err error
}

type class interface {
	handle() *object
}

// owner holds an item until it is closed or collected.
type owner struct {
	mutex sync.Mutex
	item  *C.frit_item
}

func newObject(borrowed *C.frit_item) object {
	it := &owner{item: C.frit_item_share(borrowed)}
	runtime.SetFinalizer(it, (*owner).free)
	return object{owner: it}
}

// share gives an item that outlives any Close, or nil if that has come already.
func (it *owner) share() *C.frit_item {
	if it == nil {
		return nil
	}
	it.mutex.Lock()
	defer it.mutex.Unlock()
	return C.frit_item_share(it.item)
}

func (it *owner) free() {
	it.mutex.Lock()
	defer it.mutex.Unlock()
	C.frit_item_free(it.item)
	it.item = nil
}

func (it *object) close() error {
	if it != nil && it.owner != nil {
		it.owner.free()
	}
	return nil
}

// Err tells why the value could not be built, or is nil. So that ops can be chained, one that fails gives a value with
// an error, and whatever takes that value, such as [Graph.Output], fails with the same error.
func (x *Value) Err() error {
	return x.err
}
