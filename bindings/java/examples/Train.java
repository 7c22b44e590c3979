import frit.Graph;
import frit.Tensor;
import frit.Trainer;
import frit.TrainerOptions;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/// Trains the layer toward a target.
class Train {
    public static void main(String[] args) {
        var graph = new Graph();
        var miss = Layer.in(graph).y().sub(graph.input("target", "f32", "rows, 3"));
        graph.output("loss", miss.mul(miss).mean(0).mean(1));

        var batch = Map.of("x", Layer.X, "target", Tensor.of(new float[] {0.5f, 0, -0.5f, 0, 0.5f, 0.25f}, 2, 3));
        var options = new TrainerOptions().optimizer("sgd").learningRate(0.05);
        try (var trainer = new Trainer(graph, Map.of("weight", Layer.W), options)) {
            var losses = new ArrayList<Double>();
            while (losses.size() < 50) {
                losses.add(trainer.step(batch).loss());
            }
            Layer.show("first loss", List.of(losses.getFirst()));
            Layer.show("last loss", List.of(losses.getLast()));
            Layer.show("weight", trainer.params().get("weight").toNumbers());
        }
    }
}
