import frit.ErrorKind;
import frit.FritException;
import frit.Graph;
import frit.Session;
import java.util.List;
import java.util.Map;

/// Builds a graph with a gradient, and runs it.
class RunGraph {
    public static void main(String[] args) {
        var graph = new Graph();
        var layer = Layer.in(graph);
        graph.output("y", layer.y());
        graph.output("slope", layer.y().sum(0).sum(1).grad(List.of(layer.x())).getFirst());

        try (var session = new Session(graph)) {
            session.setParam("weight", Layer.W);
            var outputs = session.run(Map.of("x", Layer.X));
            Layer.show("y", outputs.get("y").toNumbers());
            Layer.show("slope", outputs.get("slope").toNumbers());
            session.run(Map.of("xs", Layer.X));
        } catch (FritException error) {
            if (error.kind() != ErrorKind.INPUT) {
                throw error;
            }
            System.out.println("error: " + error.getMessage());
        }
    }
}
