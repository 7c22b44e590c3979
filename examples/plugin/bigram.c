/* A provider that brings everything itself: the language model of which byte follows which in a text.
 * It claims files such as notes.bigram, which hold the text, and ids such as bigram:abc, which spell it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "frit_plugin.h"

/* The tokens are the bytes, and then one that ends a text. */
enum { END = 256, VOCABULARY };

static const char ID[] = "bigram:";

static const char GRAPH[] = "frit graph 1\n"
                            "input tokens: i64[tokens]\n"
                            "input positions: i64[tokens]\n"
                            "input slots: i64[sequences]\n"
                            "input past: i64[sequences]\n"
                            "input lengths: i64[sequences]\n"
                            "input rows: i64[wanted]\n"
                            "param counts: f32[257, 257]\n"
                            "last = gather(tokens, rows, axis=0)\n"
                            "seen = gather(counts, last, axis=0)\n"
                            "unseen = f32[] {0.0001}\n"
                            "smoothed = add(seen, unseen)\n"
                            "logits = log(smoothed)\n"
                            "output logits = logits\n";

static const char SETTINGS[] = "{\"eos_token\": \"<end>\", \"chat_template\": \"{{ messages[-1].content }}\"}";

static void add_tokenizer(frit_blueprint *model) {
    char json[8192] = "{\"added_tokens\": [{\"id\": 256, \"content\": \"<end>\", \"special\": true, \"lstrip\": false,"
                      " \"rstrip\": false, \"single_word\": false, \"normalized\": false}],"
                      " \"decoder\": {\"type\": \"ByteFallback\"},"
                      " \"model\": {\"type\": \"BPE\", \"byte_fallback\": true, \"merges\": [], \"vocab\": {";
    size_t size = strlen(json);
    for (int byte = 0; byte < END; byte++) {
        size += (size_t)snprintf(json + size, sizeof json - size, "\"<0x%02X>\": %d, ", byte, byte);
    }
    size += (size_t)snprintf(json + size, sizeof json - size, "\"<end>\": %d}}}", END);
    model->file(model, "tokenizer.json", json, size);
    model->file(model, "tokenizer_config.json", SETTINGS, strlen(SETTINGS));
}

/* Adds up the pairs of the source's text, and says whether it could be read. */
static int count(const char *source, float (*counts)[VOCABULARY]) {
    FILE *file = fopen(source, "rb");
    if (!file && strncmp(source, ID, strlen(ID)) != 0) return 0;
    const unsigned char *spelled = (const unsigned char *)source + strlen(ID);
    int last = END;
    for (int byte; (byte = file ? fgetc(file) : *spelled ? *spelled++ : EOF) != EOF; last = byte) counts[last][byte]++;
    counts[last][END]++;
    const int is_whole = !file || !ferror(file);
    if (file) fclose(file);
    return is_whole;
}

static void build(frit_blueprint *model, void *context) {
    (void)context;
    const size_t shape[] = {VOCABULARY, VOCABULARY};
    float(*counts)[VOCABULARY] = calloc(VOCABULARY, sizeof *counts);
    if (counts && count(model->source, counts)) {
        model->weight(model, "counts", "f32", shape, 2, counts, VOCABULARY * sizeof *counts);
        model->function(model, "step", GRAPH);
        model->entry(model, "{\"kind\": \"generate\", \"function\": \"step\", \"context\": 4096}");
        model->card(model, "architecture", "bigram");
        add_tokenizer(model);
    } else {
        model->fail(model, "cannot read the text");
    }
    free(counts);
}

static const char *const IDS[] = {"bigram:*", NULL}, *const EXTENSIONS[] = {"bigram", NULL};

const frit_provider bigram_provider = {.name = "bigram", .ids = IDS, .extensions = EXTENSIONS, .build = build};
