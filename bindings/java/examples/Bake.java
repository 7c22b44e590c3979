import frit.Frit;
import frit.Graph;
import frit.Model;
import java.util.Map;

/// `Bake OUT` bakes the layer into a file, and runs that.
class Bake {
    public static void main(String[] args) {
        var graph = new Graph();
        graph.output("y", Layer.in(graph).y());
        Frit.bakeGraph(graph, Map.of("weight", Layer.W), args[0]);

        try (var model = new Model(args[0])) {
            System.out.println("tasks: " + String.join(" ", model.tasks()));
            Layer.show("y", model.run(Map.of("x", Layer.X)).get("y").toNumbers());
        }
    }
}
