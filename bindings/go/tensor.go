package frit

import (
	"reflect"
	"unsafe"
)

// Number is a type that a tensor can hold. f16 and bf16 go through [TensorFromNumbers] and [Tensor.ToNumbers].
type Number interface {
	~bool | ~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~float32 | ~float64
}

// The library exists only where an int has 64 bits.
var dtypes = map[reflect.Kind]string{
	reflect.Bool: "bool", reflect.Float32: "f32", reflect.Float64: "f64",
	reflect.Int: "i64", reflect.Int8: "i8", reflect.Int16: "i16", reflect.Int32: "i32", reflect.Int64: "i64",
	reflect.Uint: "u64", reflect.Uint8: "u8", reflect.Uint16: "u16", reflect.Uint32: "u32", reflect.Uint64: "u64",
}

// TensorOf copies numbers, in row-major order, into a tensor of their type.
func TensorOf[T Number](shape []int, numbers []T) (*Tensor, error) {
	return NewTensor(dtypes[reflect.TypeFor[T]().Kind()], shape, bytesOf(numbers))
}

// Elements copies the elements of a tensor, which must be of this type.
func Elements[T Number](tensor *Tensor) ([]T, error) {
	element := reflect.TypeFor[T]()
	held, err := tensor.DType()
	if err != nil {
		return nil, err
	}
	if wanted := dtypes[element.Kind()]; held != wanted {
		return nil, errorf(ErrInput, "the tensor holds %s, not %s", held, wanted)
	}
	bytes, err := tensor.ToBytes()
	numbers := make([]T, len(bytes)/int(element.Size()))
	copy(bytesOf(numbers), bytes)
	return numbers, err
}

func bytesOf[T Number](numbers []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(numbers))), len(numbers)*int(unsafe.Sizeof(*new(T))))
}
