// Graph builds a graph with a gradient, and runs it.
package main

import (
	"context"
	"errors"
	"fmt"
	"frit"
	"frit/examples/layer"
)

func main() {
	ctx, graph := context.Background(), frit.NewGraph()
	x, y := layer.In(graph)
	slopes := layer.Must(y.Sum(0).Sum(1).Grad([]*frit.Value{x}))
	layer.Check(graph.Output("y", y))
	layer.Check(graph.Output("slope", slopes[0]))

	session := layer.Must(frit.NewSession(ctx, graph, nil))
	defer session.Close()
	layer.Check(session.SetParam(ctx, "weight", layer.Weight))
	outputs := layer.Must(session.Run(ctx, map[string]*frit.Tensor{"x": layer.X}))
	layer.Show("y", layer.Must(outputs["y"].ToNumbers())...)
	layer.Show("slope", layer.Must(outputs["slope"].ToNumbers())...)

	if _, err := session.Run(ctx, map[string]*frit.Tensor{"xs": layer.X}); errors.Is(err, frit.ErrInput) {
		fmt.Println("error:", err)
	}
}
