// Trains the layer toward a target.
static class Train
{
    public static void Run()
    {
        using var graph = new Graph();
        var miss = Layer.In(graph).Y - graph.Input("target", "f32", "rows, 3");
        graph.Output("loss", (miss * miss).Mean(0).Mean(1));

        using var target = Tensor.Of([0.5f, 0, -0.5f, 0, 0.5f, 0.25f], [2, 3]);
        var batch = new Dictionary<string, Tensor> { ["x"] = Layer.X, ["target"] = target };
        using var trainer = new Trainer(graph, [new("weight", Layer.W)], new() { Optimizer = "sgd", LearningRate = 0.05 });
        var losses = Enumerable.Range(0, 50).Select(_ => trainer.Step(batch).Loss).ToList();
        Layer.Show("first loss", losses[0]);
        Layer.Show("last loss", losses[^1]);
        Layer.Show("weight", trainer.Params()["weight"].ToNumbers());
    }
}
