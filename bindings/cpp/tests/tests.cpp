// `tests CHAT EMBED`, with two tiny models. AddressSanitizer judges the memory.
#undef NDEBUG

#include <cassert>
#include <frit/frit.hpp>
#include <iostream>
#include <limits>
#include <thread>

using namespace frit;
using namespace std::literals;

static_assert(std::ranges::input_range<Generation> && std::ranges::input_range<Speech>);
static_assert(!std::is_convertible_v<Tensor, Operand> && !std::is_convertible_v<double, Dim>);

template <class Kind> bool throws(std::string_view part, auto work) try {
    work();
    return false;
} catch (const Kind &error) {
    return std::string_view(error.what()).find(part) != std::string_view::npos;
}

void errors_have_kinds() {
    assert(throws<NotFoundError>("absent.frit", [] { Model("./absent.frit"); }));
    Graph graph;
    auto x = graph.input("x", "f32", {"rows", 2});
    assert(throws<GraphError>("", [&] { x.matmul(x); }));
    assert(throws<GraphError>("another graph", [&] { x + Graph().scalar("f32", 1); }));
    assert(throws<InputError>("f33", [&] { x.cast("f33"); }));
    assert(throws<Error>("threads", [&] { Session(graph, {.threads = -1}); }));
    assert((x.reshape(x.shape()).shape() == std::vector<Dim>{"rows", 2}));
    assert(graph.input("scalar", "f32", {}).shape().empty());
}

template <class T> void round_trip(std::string_view dtype) {
    const T ends[] = {std::numeric_limits<T>::lowest(), std::numeric_limits<T>::max()};
    auto held = tensor({2}, ends);
    assert(held.dtype() == dtype && to_vector<T>(held) == std::vector<T>(ends, ends + 2));
}

void tensors_keep_their_types() {
    round_trip<bool>("bool");
    round_trip<std::int8_t>("i8");
    round_trip<std::int16_t>("i16");
    round_trip<std::int32_t>("i32");
    round_trip<std::int64_t>("i64");
    round_trip<std::uint8_t>("u8");
    round_trip<std::uint16_t>("u16");
    round_trip<std::uint32_t>("u32");
    round_trip<std::uint64_t>("u64");
    round_trip<float>("f32");
    round_trip<double>("f64");
    assert((Tensor::from_numbers("bf16", {}, {1}).to_bytes() == std::vector{std::byte{0x80}, std::byte{0x3f}}));
    assert(to_vector<float>(tensor({0, 3}, std::vector<float>())).empty());
    assert(throws<InputError>("i32", [] { to_vector<float>(tensor({1}, {1})); }));
    assert(throws<InputError>("data", [] { tensor<float>({2, 2}, {1, 2, 3}); }));
}

void operators_build_ops() {
    Graph graph;
    auto x = graph.scalar("i64", 6), sum = x;
    sum += x;
    const std::int64_t big = (std::int64_t{1} << 60) + 1;
    const std::pair<Value, std::int64_t> cases[] = {
        {sum, 12},  {x - 1, 5}, {1 - x, -5}, {x * x, 36}, {12 / x, 2},  {x % 4, 2},  {-x, -6},
        {~x, -7},   {x & 3, 2}, {x | 3, 7},  {x ^ 3, 5},  {1 << x, 64}, {x >> 1, 3}, {big - x, big - 6},
        {x < 6, 0}, {5 < x, 1}, {x <= 6, 1}, {x > 6, 0},  {x >= 6, 1},
    };
    for (int at = 0; const auto &[value, _] : cases) graph.output(std::to_string(at++), value.cast("i64"));
    auto outputs = Session(graph).run({});
    for (int at = 0; const auto &[_, wanted] : cases) {
        assert(to_vector<std::int64_t>(outputs.at(std::to_string(at++))).front() == wanted);
    }
}

void text_is_unicode_with_zeros() {
    const auto name = "größe\0 🦀"s;
    Graph graph;
    graph.output(name, graph.scalar("f32", 2));
    assert(Session(graph).run({}).begin()->first == name);
    assert(throws<InputError>("UTF-8", [&] { graph.set_scope("\xff"); }));
}

void copies_share_an_object() {
    auto x = Graph().input("x", "i8", {2}), copy = x;
    auto moved = std::move(x);
    assert((copy + moved).dtype() == "i8");
    assert(throws<InputError>("moved from", [&] { x.dtype(); }));
}

const ChatOptions greedy{.logprobs = 2, .max_tokens = 12, .stop = {"never", "said"}, .temperature = 0};

void a_stream_is_the_reply_in_pieces(const Model &model) {
    for (const auto &first : model.stream_chat("Hello", greedy)) {
        assert(!first.empty());
        break;
    }
    auto stream = model.stream_chat({{.content = "Hello", .role = "user"}}, greedy);
    std::string text;
    for (const auto &piece : stream) text += piece;
    assert(!text.empty() && text == model.chat("Hello", greedy) && !stream.next());
    assert(stream.reply().logprobs.front().top_ids.size() == 2);
}

void a_token_stops_a_stream(const Model &model) {
    std::stop_source source;
    assert(throws<CancelledError>("", [&] {
        for ([[maybe_unused]] const auto &piece : model.stream_chat("Hello", greedy, source.get_token())) {
            source.request_stop();
        }
    }));
}

void a_token_stops_a_call(const Model &embedder) {
    const std::vector<std::string> texts(50'000, "a cat sleeps");
    std::jthread worker([&](std::stop_token stop) {
        assert(throws<CancelledError>("", [&] { embedder.embed(texts, {}, stop); }));
    });
    std::this_thread::sleep_for(200ms);
}

void threads_share_a_model(const Model &model) {
    const auto alone = model.chat("Hello", greedy);
    const auto work = [model, alone] { assert(model.chat("Hello", greedy) == alone); };
    std::jthread first(work), second(work);
}

void a_plugin_reads_a_model(const std::string &folder) {
    load_plugin(folder + "/../reference.so");
    assert(Model("bigram:abcd").chat("a") == "bcd");
}

int main(int argc, char **argv) {
    assert(argc == 3);
    const Model chat(argv[1]), embedder(argv[2]);
    errors_have_kinds();
    tensors_keep_their_types();
    operators_build_ops();
    text_is_unicode_with_zeros();
    copies_share_an_object();
    a_stream_is_the_reply_in_pieces(chat);
    a_token_stops_a_stream(chat);
    a_token_stops_a_call(embedder);
    threads_share_a_model(chat);
    a_plugin_reads_a_model(argv[1]);
    std::cout << "cpp: the tests pass\n";
}
