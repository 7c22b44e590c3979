// `chat CHAT EMBED` asks one model a question, and has another embed two texts.
#include "layer.hpp"

int main(int argc, char **argv) {
    if (argc != 3) {
        std::cerr << "usage: chat CHAT EMBED\n";
        return 2;
    }
    frit::Model model(argv[1]);
    auto question = "What is the capital of France?";
    frit::ChatOptions options{.max_tokens = 8, .temperature = 0};
    std::cout << "reply: " << model.chat(question, options) << "\nstream: ";
    for (const auto &piece : model.stream_chat(question, options)) std::cout << piece << std::flush;

    auto vectors = frit::Model(argv[2]).embed({"A cat sleeps.", "A kitten naps."});
    std::cout << "\nshape: " << vectors.shape()[0] << ' ' << vectors.shape()[1] << '\n';
    auto numbers = frit::to_vector<float>(vectors);
    show("vector", {numbers.begin(), numbers.begin() + 4});
}
