// Builds a graph with a gradient, and runs it.
#include "layer.hpp"

int main() {
    frit::Graph graph;
    auto [x, y] = add_layer(graph);
    graph.output("y", y);
    graph.output("slope", y.sum(0).sum(1).grad({x}).front());

    frit::Session session(graph);
    session.set_param("weight", some_weight);
    auto outputs = session.run({{"x", some_x}});
    show("y", outputs.at("y").to_numbers());
    show("slope", outputs.at("slope").to_numbers());

    try {
        session.run({{"xs", some_x}});
    } catch (const frit::InputError &error) {
        std::cout << "error: " << error.what() << '\n';
    }
}
