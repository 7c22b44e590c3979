// What the examples share: `y = tanh(x.linear(weight) + 0.5)`, and numbers for it.
#pragma once

#include <frit/frit.hpp>
#include <iomanip>
#include <iostream>

struct Layer {
    frit::Value x, y;
};

inline Layer add_layer(const frit::Graph &graph) {
    auto x = graph.input("x", "f32", {"rows", 2});
    auto weight = graph.param("weight", "f32", {3, 2});
    return {x, (x.linear(weight) + 0.5).tanh()};
}

inline const auto some_x = frit::tensor<float>({2, 2}, {1, 2, 3, -4});
inline const auto some_weight = frit::tensor<float>({3, 2}, {0.1f, 0.2f, -0.3f, 0.4f, 0.5f, -0.6f});

inline void show(std::string_view label, const std::vector<double> &numbers) {
    std::cout << label << ':' << std::fixed << std::setprecision(4);
    for (double number : numbers) std::cout << ' ' << number;
    std::cout << '\n';
}
