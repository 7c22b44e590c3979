package frit

// #include "abi.h"
//
// // Given a void pointer, cgo would refuse bytes that lie in a struct beside Go's pointers.
// static frit_item *copy_bytes(const char *data, size_t size) { return frit_item_bytes(data, size, NULL, NULL); }
import "C"

import (
	"math"
	"reflect"
	"slices"
	"strings"
	"unsafe"
)

// How deep lists and maps may nest, since one may hold itself.
const maxDepth = 64

// put makes an item of a value. The caller owns it.
func put(value reflect.Value, depth int) (*C.frit_item, error) {
	if depth > maxDepth {
		return nil, errorf(ErrLimit, "lists and maps nest more than %d deep", maxDepth)
	}
	switch kind := value.Kind(); {
	case kind == reflect.Invalid, kind == reflect.Pointer && value.IsNil():
		return nil, nil
	case kind == reflect.Interface:
		return put(value.Elem(), depth)
	case kind == reflect.Pointer:
		if it, ok := value.Interface().(class); ok {
			return putObject(it.handle(), value.Type().Elem().Name())
		}
		return put(value.Elem(), depth+1)
	case kind == reflect.Bool && value.Bool():
		return C.frit_item_bool(1), nil
	case kind == reflect.Bool:
		return C.frit_item_bool(0), nil
	case value.CanInt():
		return C.frit_item_int(C.int64_t(value.Int())), nil
	case value.CanUint():
		if value.Uint() > math.MaxInt64 {
			return nil, errorf(ErrInput, "%d does not fit an int64", value.Uint())
		}
		return C.frit_item_int(C.int64_t(value.Uint())), nil
	case value.CanFloat():
		return C.frit_item_float(C.double(value.Float())), nil
	case kind == reflect.String:
		text := value.String()
		return C.frit_item_text(chars(text), C.size_t(len(text))), nil
	case kind == reflect.Slice && value.Type().Elem().Kind() == reflect.Uint8:
		return C.copy_bytes((*C.char)(value.UnsafePointer()), C.size_t(value.Len())), nil
	case kind == reflect.Slice, kind == reflect.Array:
		items, err := putAll(elements(value), depth+1)
		if err != nil {
			return nil, err
		}
		return C.frit_item_list(unsafe.SliceData(items), C.size_t(len(items))), nil
	case kind == reflect.Map && value.Type().Key().Kind() == reflect.String:
		return putMap(entries(value), depth)
	case kind == reflect.Struct && value.NumField() > 0 && value.Type().Field(0).Tag.Get("frit") != "":
		return putMap(setFields(value), depth)
	}
	return nil, errorf(ErrInput, "frit takes no value of the type %s", value.Type())
}

// putAll makes an item of each value, or of none.
func putAll(values []reflect.Value, depth int) ([]*C.frit_item, error) {
	items := make([]*C.frit_item, 0, len(values))
	for _, value := range values {
		item, err := put(value, depth)
		if err != nil {
			for _, made := range items {
				C.frit_item_free(made)
			}
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

func putMap(namesAndValues []reflect.Value, depth int) (*C.frit_item, error) {
	items, err := putAll(namesAndValues, depth+1)
	if err != nil {
		return nil, err
	}
	return C.frit_item_map(unsafe.SliceData(items), C.size_t(len(items)/2)), nil
}

func putObject(it *object, name string) (*C.frit_item, error) {
	if it.err != nil {
		return nil, it.err
	}
	if item := it.owner.share(); item != nil {
		return item, nil
	}
	return nil, errorf(ErrInput, "this %s is closed", name)
}

func elements(list reflect.Value) []reflect.Value {
	all := make([]reflect.Value, list.Len())
	for at := range all {
		all[at] = list.Index(at)
	}
	return all
}

// entries are sorted, because the order within a schema or a tool changes what a model writes.
func entries(table reflect.Value) (namesAndValues []reflect.Value) {
	names := table.MapKeys()
	slices.SortFunc(names, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
	for _, name := range names {
		namesAndValues = append(namesAndValues, name, table.MapIndex(name))
	}
	return namesAndValues
}

func setFields(options reflect.Value) (namesAndValues []reflect.Value) {
	for at := range options.NumField() {
		if field, about := options.Field(at), options.Type().Field(at); about.IsExported() && !field.IsZero() {
			namesAndValues = append(namesAndValues, reflect.ValueOf(about.Tag.Get("frit")), field)
		}
	}
	return namesAndValues
}

// get fills a zero value from an item, which it only borrows.
func get(item *C.frit_item, into reflect.Value) {
	if item == nil {
		return
	}
	switch into.Kind() {
	case reflect.Bool:
		into.SetBool(C.frit_item_to_int(item) != 0)
	case reflect.Int:
		into.SetInt(int64(C.frit_item_to_int(item)))
	case reflect.Float64:
		into.SetFloat(float64(C.frit_item_to_float(item)))
	case reflect.String:
		into.SetString(string(data(item)))
	case reflect.Interface: // The only union among the results is a size.
		if C.frit_item_tag(item) == C.FRIT_INT {
			into.Set(reflect.ValueOf(int(C.frit_item_to_int(item))))
		} else {
			into.Set(reflect.ValueOf(string(data(item))))
		}
	case reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		if it, ok := into.Interface().(class); ok {
			*it.handle() = newObject(item)
		} else {
			get(item, into.Elem())
		}
	case reflect.Slice:
		if C.frit_item_tag(item) == C.FRIT_BYTES {
			into.SetBytes(slices.Clone(data(item)))
			return
		}
		count := int(C.frit_item_size(item))
		into.Set(reflect.MakeSlice(into.Type(), count, count))
		for at := range count {
			get(C.frit_item_at(item, C.size_t(at)), into.Index(at))
		}
	case reflect.Map:
		into.Set(reflect.MakeMap(into.Type()))
		for at := range C.frit_item_size(item) {
			value := reflect.New(into.Type().Elem()).Elem()
			get(C.frit_item_at(item, at), value)
			into.SetMapIndex(reflect.ValueOf(string(data(C.frit_item_name_at(item, at)))), value)
		}
	case reflect.Struct:
		for at := range into.NumField() {
			get(C.frit_item_at(item, C.size_t(at)), into.Field(at))
		}
	}
}

// data lives as long as the item. The pointer of an empty one is no address, which Go must not hold.
func data(item *C.frit_item) []byte {
	size := C.frit_item_size(item)
	if size == 0 {
		return nil
	}
	return unsafe.Slice((*byte)(C.frit_item_data(item)), size)
}

func chars(text string) *C.char {
	return (*C.char)(unsafe.Pointer(unsafe.StringData(text)))
}
