// What the examples share: y = tanh(x.linear(weight) + 0.5), and numbers for it.
static class Layer
{
    public static readonly Tensor X = Tensor.Of<float>([1, 2, 3, -4], [2, 2]);
    public static readonly Tensor W = Tensor.Of([0.1f, 0.2f, -0.3f, 0.4f, 0.5f, -0.6f], [3, 2]);

    public static (Value X, Value Y) In(Graph graph)
    {
        var x = graph.Input("x", "f32", ["rows", 2]);
        var weight = graph.Param("weight", "f32", [3, 2]);
        return (x, (x.Linear(weight) + 0.5).Tanh());
    }

    public static void Show(string label, params IEnumerable<double> numbers) =>
        Console.WriteLine($"{label}: {string.Join(' ', numbers.Select(number => $"{number:F4}"))}");
}
