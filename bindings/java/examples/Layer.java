import frit.Graph;
import frit.Tensor;
import frit.Value;
import java.util.List;
import java.util.Locale;
import java.util.stream.Collectors;

/// What the examples share: `y = tanh(x.linear(weight) + 0.5)`, and numbers for it.
record Layer(Value x, Value y) {
    static final Tensor X = Tensor.of(new float[] {1, 2, 3, -4}, 2, 2);
    static final Tensor W = Tensor.of(new float[] {0.1f, 0.2f, -0.3f, 0.4f, 0.5f, -0.6f}, 3, 2);

    static Layer in(Graph graph) {
        var x = graph.input("x", "f32", List.of("rows", 2));
        var weight = graph.param("weight", "f32", List.of(3, 2));
        return new Layer(x, x.linear(weight).add(0.5).tanh());
    }

    static void show(String label, List<Double> numbers) {
        var texts = numbers.stream().map(number -> String.format(Locale.ROOT, "%.4f", number));
        System.out.println(label + ": " + texts.collect(Collectors.joining(" ")));
    }
}
