// Train moves the layer toward a target.
package main

import (
	"context"
	"frit"
	"frit/examples/layer"
)

func main() {
	ctx, graph := context.Background(), frit.NewGraph()
	_, y := layer.In(graph)
	miss := y.Sub(graph.Input("target", "f32", "rows, 3"))
	layer.Check(graph.Output("loss", miss.Mul(miss).Mean(0).Mean(1)))

	options := &frit.TrainerOptions{Optimizer: "sgd", LearningRate: frit.Ptr(0.05)}
	trainer := layer.Must(frit.NewTrainer(ctx, graph, map[string]*frit.Tensor{"weight": layer.Weight}, options))
	defer trainer.Close()

	target := layer.Must(frit.TensorOf([]int{2, 3}, []float32{0.5, 0, -0.5, 0, 0.5, 0.25}))
	batch := map[string]*frit.Tensor{"x": layer.X, "target": target}
	losses := make([]float64, 50)
	for at := range losses {
		losses[at] = layer.Must(trainer.Step(ctx, batch)).Loss
	}
	layer.Show("first loss", losses[0])
	layer.Show("last loss", losses[len(losses)-1])
	layer.Show("weight", layer.Must(layer.Must(trainer.Params(ctx))["weight"].ToNumbers())...)
}
