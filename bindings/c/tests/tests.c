// `tests CHAT EMBED`, with two tiny models. valgrind judges the memory.
#define _POSIX_C_SOURCE 200809L
#undef NDEBUG

#include <assert.h>
#include <frit/frit.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>

static frit_model *chat, *embedder;

static bool same(const char *left, const char *right) {
    return strcmp(left, right) == 0;
}

// Whether the scope has this error, which is then cleared.
static bool failed(frit_scope *s, frit_error error, const char *part) {
    bool is_so = s->error == error && strstr(s->message, part);
    if (!is_so) fprintf(stderr, "found error %d: %s\n", (int)s->error, s->error ? s->message : "");
    s->error = FRIT_OK;
    return is_so;
}

static void errors_have_kinds(frit_scope *s) {
    assert(!frit_model_new(s, "./absent.frit", NULL) && failed(s, FRIT_ERROR_NOT_FOUND, "absent.frit"));
    frit_value *x = frit_graph_input(s, frit_graph_new(s), "x", "f32", "rows, 2");
    assert(!frit_value_matmul(s, x, x) && failed(s, FRIT_ERROR_GRAPH, ""));
    frit_model_embed(s, embedder, FRIT_TEXT_LIST("a"), &(frit_embed_options){.max_length = FRIT_SET(-1)});
    assert(failed(s, FRIT_ERROR_INPUT, "max_length"));
    assert(same(frit_value_dim(s, x, 0), "rows") && same(frit_value_dim(s, x, 1), "2"));
}

static void the_first_error_stays(frit_scope *s) {
    frit_graph *graph = frit_graph_new(s);
    frit_value *x = frit_graph_input(s, graph, "x", "f33", "2");
    assert(frit_value_shape(s, frit_value_tanh(s, x)).count == 0);
    assert(same(frit_generation_reply(s, NULL).text, "") && !frit_graph_scalar(s, graph, "f32", 1));
    assert(failed(s, FRIT_ERROR_INPUT, "f33"));
    assert(frit_graph_scalar(s, graph, "f32", 1));
}

static void bad_arguments_are_errors(frit_scope *s) {
    assert(!frit_graph_new(NULL));
    assert(!frit_model_tasks(s, NULL).count && failed(s, FRIT_ERROR_INPUT, "missing"));
    assert(!frit_model_tasks(s, (frit_model *)frit_graph_new(s)).count && failed(s, FRIT_ERROR_INPUT, "Graph"));
    assert(!frit_model_embed(s, embedder, (frit_text_list){NULL, 2}, NULL) && failed(s, FRIT_ERROR_INPUT, "null"));
    assert(!frit_model_embed(s, embedder, FRIT_TEXT_LIST("\xff"), NULL) && failed(s, FRIT_ERROR_INPUT, "UTF-8"));
    assert(!frit_tensor_map_get(s, (frit_tensor_map){0}, "y") && failed(s, FRIT_ERROR_INPUT, "'y'"));
    assert(!frit_value_list_at(s, (frit_value_list){0}, 0) && failed(s, FRIT_ERROR_INPUT, "index"));
}

static void tensors_keep_their_types(frit_scope *s) {
    frit_text_list types =
        FRIT_TEXT_LIST("bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64");
    for (size_t at = 0; at < types.count; at++) {
        frit_tensor *first = frit_tensor_from_numbers(s, types.items[at], FRIT_INT_LIST(2), FRIT_FLOAT_LIST(0, 1));
        frit_tensor *copy = frit_tensor_new(s, types.items[at], FRIT_INT_LIST(2), frit_tensor_to_bytes(s, first));
        assert(same(frit_tensor_dtype(s, copy), types.items[at]));
        assert(frit_float_list_at(s, frit_tensor_to_numbers(s, copy), 1) == 1);
    }
    frit_tensor *empty = frit_tensor_new(s, "f32", FRIT_INT_LIST(0, 3), (frit_bytes){0});
    assert(frit_tensor_shape(s, empty).count == 2 && frit_tensor_to_bytes(s, empty).size == 0);
    frit_tensor_new(s, "f32", FRIT_INT_LIST(2), (frit_bytes){"abc", 3});
    assert(failed(s, FRIT_ERROR_INPUT, "3 bytes"));
}

static void text_is_unicode_with_zeros(frit_scope *s) {
    const char *name = "größe\xC0\x80 🦀";
    frit_graph *graph = frit_graph_new(s);
    frit_graph_output(s, graph, name, frit_graph_scalar(s, graph, "i64", 2));
    frit_tensor_map outputs = frit_session_run(s, frit_session_new(s, graph, NULL), (frit_tensor_map){0});
    assert(outputs.count == 1 && same(outputs.items[0].name, name));
}

static const frit_chat_options greedy = {
    .temperature = FRIT_SET(0),
    .max_tokens = FRIT_SET(4),
    .logprobs = FRIT_SET(2),
};

static void a_stream_is_the_reply_in_pieces(frit_scope *s) {
    frit_message_list hello = FRIT_MESSAGE_LIST({.role = "user", .content = "Hello"});
    const char *whole = frit_model_chat(s, chat, hello, &greedy), *rest = whole;
    frit_generation *stream = frit_model_stream_chat(s, chat, hello, &greedy);
    for (const char *piece; (piece = frit_generation_next(s, stream)); rest += strlen(piece)) {
        assert(strncmp(rest, piece, strlen(piece)) == 0);
    }
    assert(*whole && !*rest);
    frit_reply reply = frit_generation_reply(s, stream);
    assert(same(reply.text, whole) && frit_logprobs_list_at(s, reply.logprobs, 0).top_ids.count == 2);

    frit_generation *left_early = frit_model_stream_chat(s, chat, hello, &greedy);
    assert(frit_generation_next(s, left_early));
}

static void a_kept_object_outlives_its_scope(frit_scope *s) {
    frit_scope inner = {0};
    frit_value *x = frit_value_keep(s, frit_graph_input(&inner, frit_graph_new(&inner), "x", "i8", "2"));
    frit_scope_free(&inner);
    frit_scope_free(&inner);
    assert(same(frit_value_dtype(s, frit_value_neg(s, x)), "i8"));
}

static void *cancel_soon(void *cancel) {
    frit_scope own = {0};
    nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL);
    frit_cancel_cancel(&own, cancel);
    frit_scope_free(&own);
    return NULL;
}

static void another_thread_cancels(frit_scope *s) {
    frit_scope work = {.cancel = frit_cancel_new(s)};
    pthread_t thread;
    assert(pthread_create(&thread, NULL, cancel_soon, work.cancel) == 0);
    while (!work.error) frit_model_chat(&work, chat, FRIT_MESSAGE_LIST({.content = "Hello"}), &greedy);
    pthread_join(thread, NULL);
    assert(failed(&work, FRIT_ERROR_CANCELLED, "") && frit_cancel_is_cancelled(s, work.cancel));
    frit_scope_free(&work);
}

static void *embed_a_cat(void *scope) {
    return frit_model_embed(scope, embedder, FRIT_TEXT_LIST("a cat"), NULL);
}

static void threads_share_a_model(frit_scope *s) {
    frit_scope other = {0};
    pthread_t thread;
    void *theirs;
    assert(pthread_create(&thread, NULL, embed_a_cat, &other) == 0);
    frit_bytes own = frit_tensor_to_bytes(s, embed_a_cat(s));
    pthread_join(thread, &theirs);
    assert(own.size && memcmp(own.data, frit_tensor_to_bytes(s, theirs).data, own.size) == 0);
    frit_scope_free(&other);
}

int main(int argc, char **argv) {
    assert(argc == 3);
    frit_scope models = {0};
    chat = frit_model_new(&models, argv[1], NULL);
    embedder = frit_model_new(&models, argv[2], NULL);
    assert(!models.error);

    void (*const tests[])(frit_scope *) = {
        errors_have_kinds,
        the_first_error_stays,
        bad_arguments_are_errors,
        tensors_keep_their_types,
        text_is_unicode_with_zeros,
        a_stream_is_the_reply_in_pieces,
        a_kept_object_outlives_its_scope,
        another_thread_cancels,
        threads_share_a_model,
    };
    for (size_t at = 0; at < sizeof tests / sizeof *tests; at++) {
        frit_scope scope = {0};
        tests[at](&scope);
        assert(!scope.error);
        frit_scope_free(&scope);
    }
    frit_scope_free(&models);
    puts("c: the tests pass");
}
