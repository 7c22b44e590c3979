// `bake OUT` bakes the layer into a file, and runs that.
#include "layer.hpp"

int main(int argc, char **argv) {
    if (argc != 2) {
        std::cerr << "usage: bake OUT\n";
        return 2;
    }
    frit::Graph graph;
    graph.output("y", add_layer(graph).y);
    frit::bake_graph(graph, {{"weight", some_weight}}, argv[1]);

    frit::Model model(argv[1]);
    std::cout << "tasks:";
    for (const auto &task : model.tasks()) std::cout << ' ' << task;
    std::cout << '\n';
    show("y", model.run({{"x", some_x}}).at("y").to_numbers());
}
