// Bake writes the layer into a file, and runs that.
package main

import (
	"context"
	"fmt"
	"frit"
	"frit/examples/layer"
	"log"
	"os"
	"strings"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: bake OUT")
	}
	ctx, graph := context.Background(), frit.NewGraph()
	_, y := layer.In(graph)
	layer.Check(graph.Output("y", y))
	layer.Must(frit.BakeGraph(ctx, graph, map[string]*frit.Tensor{"weight": layer.Weight}, os.Args[1], nil))

	model := layer.Must(frit.NewModel(ctx, os.Args[1], nil))
	defer model.Close()
	fmt.Println("tasks:", strings.Join(layer.Must(model.Tasks()), " "))
	outputs := layer.Must(model.Run(ctx, map[string]*frit.Tensor{"x": layer.X}))
	layer.Show("y", layer.Must(outputs["y"].ToNumbers())...)
}
