// Bakes the layer into a file, and runs that.
static class Bake
{
    public static void Run(string output)
    {
        using var graph = new Graph();
        graph.Output("y", Layer.In(graph).Y);
        Functions.BakeGraph(graph, [new("weight", Layer.W)], output);

        using var model = new Model(output);
        Console.WriteLine($"tasks: {string.Join(' ', model.Tasks)}");
        Layer.Show("y", model.Run([new("x", Layer.X)])["y"].ToNumbers());
    }
}
