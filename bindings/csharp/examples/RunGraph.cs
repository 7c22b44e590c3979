// Builds a graph with a gradient, and runs it.
static class RunGraph
{
    public static void Run()
    {
        using var graph = new Graph();
        var (x, y) = Layer.In(graph);
        graph.Output("y", y);
        graph.Output("slope", y.Sum(0).Sum(1).Grad([x])[0]);

        using var session = new Session(graph);
        session.SetParam("weight", Layer.W);
        var outputs = session.Run([new("x", Layer.X)]);
        Layer.Show("y", outputs["y"].ToNumbers());
        Layer.Show("slope", outputs["slope"].ToNumbers());
        try
        {
            session.Run([new("xs", Layer.X)]);
        }
        catch (FritException error) when (error.Kind == ErrorKind.Input)
        {
            Console.WriteLine($"error: {error.Message}");
        }
    }
}
