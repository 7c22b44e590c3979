// Trains the layer toward a target.
#include "layer.hpp"

int main() {
    frit::Graph graph;
    auto y = add_layer(graph).y;
    auto miss = y - graph.input("target", "f32", "rows, 3");
    graph.output("loss", (miss * miss).mean(0).mean(1));

    auto target = frit::tensor<float>({2, 3}, {0.5, 0, -0.5, 0, 0.5, 0.25});
    frit::Trainer trainer(graph, {{"weight", some_weight}}, {.learning_rate = 0.05, .optimizer = "sgd"});
    std::vector<double> losses;
    while (losses.size() < 50) losses.push_back(trainer.step({{"x", some_x}, {"target", target}}).loss);
    show("first loss", {losses.front()});
    show("last loss", {losses.back()});
    show("weight", trainer.params().at("weight").to_numbers());
}
