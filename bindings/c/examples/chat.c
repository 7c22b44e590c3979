// `chat CHAT EMBED` asks one model a question, and has another embed two texts.
#include <inttypes.h>

#include "layer.h"

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: chat CHAT EMBED\n", stderr);
        return 2;
    }
    frit_scope scope = {0}, *s = &scope;
    frit_model *model = frit_model_new(s, argv[1], NULL);
    frit_message_list question = FRIT_MESSAGE_LIST({.content = "What is the capital of France?"});
    frit_chat_options options = {.temperature = FRIT_SET(0), .max_tokens = FRIT_SET(8)};
    printf("reply: %s\n", frit_model_chat(s, model, question, &options));

    frit_generation *stream = frit_model_stream_chat(s, model, question, &options);
    printf("stream: ");
    for (const char *piece; (piece = frit_generation_next(s, stream));) printf("%s", piece);
    printf("\n");

    frit_model *embedder = frit_model_new(s, argv[2], NULL);
    frit_tensor *vectors = frit_model_embed(s, embedder, FRIT_TEXT_LIST("A cat sleeps.", "A kitten naps."), NULL);
    frit_int_list shape = frit_tensor_shape(s, vectors);
    frit_float_list numbers = frit_tensor_to_numbers(s, vectors);
    if (s->error) return finish(s);
    printf("shape: %" PRId64 " %" PRId64 "\n", shape.items[0], shape.items[1]);
    show("vector", (frit_float_list){numbers.items, 4});
    return finish(s);
}
