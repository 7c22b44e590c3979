// Package layer is what the examples share: y = tanh(x.linear(weight) + 0.5), and numbers for it.
package layer

import (
	"fmt"
	"frit"
	"log"
)

var (
	X      = Must(frit.TensorOf([]int{2, 2}, []float32{1, 2, 3, -4}))
	Weight = Must(frit.TensorOf([]int{3, 2}, []float32{0.1, 0.2, -0.3, 0.4, 0.5, -0.6}))
)

// In adds the layer to a graph.
func In(graph *frit.Graph) (x, y *frit.Value) {
	x = graph.Input("x", "f32", "rows, 2")
	weight := graph.Param("weight", "f32", []int{3, 2})
	return x, x.Linear(weight).Add(0.5).Tanh()
}

// Show prints a line of numbers.
func Show(label string, numbers ...float64) {
	fmt.Print(label, ":")
	for _, number := range numbers {
		fmt.Printf(" %.4f", number)
	}
	fmt.Println()
}

// Check ends the program if there is an error.
func Check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Must gives a result, or ends the program.
func Must[T any](result T, err error) T {
	Check(err)
	return result
}
