package tests

import (
	"context"
	"errors"
	"flag"
	"frit"
	"math"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	models = flag.String("models", "", "the folder with tiny-chat and tiny-embed")
	ctx    = context.Background()
	greedy = &frit.ChatOptions{Temperature: frit.Ptr(0.0), MaxTokens: frit.Ptr(12), Logprobs: frit.Ptr(2)}
)

func must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}

func errorOf[T any](_ T, err error) error {
	return err
}

func open(name string) *frit.Model {
	return must(frit.NewModel(ctx, filepath.Join(*models, name), nil))
}

func same(t *testing.T, wanted, found any) {
	t.Helper()
	if !reflect.DeepEqual(wanted, found) {
		t.Errorf("wanted %#v, but found %#v", wanted, found)
	}
}

func fails(t *testing.T, kind error, part string, err error) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), part) {
		t.Errorf("wanted the kind '%v' with '%s', but found %#v", kind, part, err)
	}
}

func TestErrorsHaveKinds(t *testing.T) {
	err := errorOf(frit.NewModel(ctx, "./absent.frit", nil))
	fails(t, frit.ErrNotFound, "absent.frit", err)
	same(t, false, errors.Is(err, frit.ErrInput))
	same(t, "not found", err.(*frit.Error).Kind.Error())
	options := &frit.SessionOptions{Threads: frit.Ptr(-1)}
	fails(t, frit.ErrInput, "threads", errorOf(frit.NewSession(ctx, frit.NewGraph(), options)))
}

func TestAValueCarriesItsFirstError(t *testing.T) {
	graph := frit.NewGraph()
	x := graph.Input("x", "f32", []any{"rows", 2})
	fails(t, frit.ErrGraph, "", x.Matmul(x).Err())
	fails(t, frit.ErrInput, "f33", graph.Output("y", x.Add(x.Cast("f33")).Tanh()))
	same(t, nil, graph.Output("y", x.Tanh()))
	same(t, []frit.Dim{"rows", 2}, must(x.Reshape(must(x.Shape())).Shape()))
}

func TestWrongTypesAreErrors(t *testing.T) {
	x := frit.NewGraph().Input("x", "i64", []int{2})
	fails(t, frit.ErrInput, "text", x.Add("1").Err())
	fails(t, frit.ErrInput, "chan int", x.Reshape([]any{x, make(chan int)}).Err())
	fails(t, frit.ErrInput, "time.Time", x.Add(time.Now()).Err())
	fails(t, frit.ErrInput, "does not fit", x.Add(uint64(math.MaxUint64)).Err())
	fails(t, frit.ErrInput, "missing", x.Matmul(nil).Err())
	loop := make([]any, 2)
	loop[0], loop[1] = loop, loop
	fails(t, frit.ErrLimit, "64", x.Reshape(loop).Err())
}

func roundTrip[T frit.Number](t *testing.T, dtype string, numbers ...T) {
	t.Helper()
	tensor := must(frit.TensorOf([]int{len(numbers)}, numbers))
	same(t, dtype, must(tensor.DType()))
	same(t, true, slices.Equal(numbers, must(frit.Elements[T](tensor))))
}

func TestTensorsKeepTheirTypes(t *testing.T) {
	roundTrip(t, "bool", true, false)
	roundTrip[int8](t, "i8", math.MinInt8)
	roundTrip[int16](t, "i16", math.MinInt16)
	roundTrip[int32](t, "i32", math.MinInt32)
	roundTrip[int64](t, "i64", math.MaxInt64)
	roundTrip(t, "i64", math.MinInt)
	roundTrip[uint8](t, "u8", math.MaxUint8)
	roundTrip[uint16](t, "u16", math.MaxUint16)
	roundTrip[uint32](t, "u32", math.MaxUint32)
	roundTrip[uint64](t, "u64", math.MaxUint64)
	roundTrip[float32](t, "f32", 0.1, -2)
	roundTrip(t, "f64", 0.1)
	roundTrip[float32](t, "f32")
	half := must(frit.NewTensor("bf16", nil, []byte{0x80, 0x3f}))
	same(t, []float64{1}, must(half.ToNumbers()))
	fails(t, frit.ErrInput, "bf16", errorOf(frit.Elements[uint16](half)))
	fails(t, frit.ErrInput, "data", errorOf(frit.TensorOf([]int{2, 2}, []float32{1, 2, 3})))
}

func TestNumbersMayLieBesidePointers(t *testing.T) {
	holder := &struct {
		other   *int
		numbers [2]float32
	}{new(int), [2]float32{1, 2}}
	roundTrip(t, "f32", holder.numbers[:]...)
}

func TestTextIsUnicodeWithZeros(t *testing.T) {
	name, graph := "größe\x00 🦀", frit.NewGraph()
	same(t, nil, graph.Output(name, graph.Scalar("i64", 2).Add(1<<60)))
	outputs := must(must(frit.NewSession(ctx, graph, nil)).Run(ctx, nil))
	same(t, []int64{1<<60 + 2}, must(frit.Elements[int64](outputs[name])))
	fails(t, frit.ErrInput, "UTF-8", graph.SetScope(frit.Ptr("\xff")))
}

func TestAStreamCanBeLeftAndTakenUp(t *testing.T) {
	model, text := open("tiny-chat"), ""
	stream := must(model.StreamChat(ctx, []frit.Message{{Role: "user", Content: "Hello"}}, greedy))
	for piece, err := range stream.All(ctx) {
		text = must(piece, err)
		break
	}
	same(t, false, text == "")
	for piece, err := range stream.All(ctx) {
		text += must(piece, err)
	}
	same(t, must(model.Chat(ctx, "Hello", greedy)), text)
	same(t, 2, len(must(stream.Reply(ctx)).Logprobs[0].TopIDs))
}

func TestAContextEndsAStream(t *testing.T) {
	brief, cancel := context.WithCancel(ctx)
	defer cancel()
	var errs []error
	for _, err := range must(open("tiny-chat").StreamChat(brief, "Hello", greedy)).All(brief) {
		errs = append(errs, err)
		cancel()
	}
	same(t, 2, len(errs))
	fails(t, context.Canceled, "", errs[1])
}

func TestADeadlineEndsACall(t *testing.T) {
	model := open("tiny-embed")
	brief, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	err := errorOf(model.Embed(brief, slices.Repeat([]string{"a cat sleeps"}, 100_000), nil))
	fails(t, frit.ErrCancelled, "", err)
	fails(t, context.DeadlineExceeded, "", err)
	same(t, 1, must(must(model.Embed(ctx, []string{"a cat"}, nil)).Shape())[0])
}

// begun is a context that tells when a call has taken its arguments, which it does before it looks at the context.
type begun struct {
	context.Context
	tell func()
}

func (it begun) Done() <-chan struct{} {
	it.tell()
	return nil
}

func TestClosingAndCollectingSpareACall(t *testing.T) {
	model := open("tiny-embed")
	copied := *model
	drop := func() {
		model.Close()
		runtime.GC()
	}
	same(t, 1, must(must(model.Embed(begun{ctx, drop}, []string{"a cat"}, nil)).Shape())[0])
	same(t, nil, copied.Close())
	fails(t, frit.ErrInput, "this Model is closed", errorOf(copied.Tasks()))
	fails(t, frit.ErrInput, "this Model is closed", errorOf(new(frit.Model).Tasks()))
}

func TestGoroutinesShareAModelWhileGarbageIsCollected(t *testing.T) {
	model := open("tiny-chat")
	alone := must(model.Chat(ctx, "Hello", greedy))
	var group sync.WaitGroup
	for range 4 {
		group.Add(1)
		go func() {
			defer group.Done()
			for range 3 {
				must(must(model.StreamChat(ctx, "Dropped", greedy)).Next(ctx))
				runtime.GC()
				same(t, alone, must(model.Chat(ctx, "Hello", greedy)))
			}
		}()
	}
	group.Wait()
}
