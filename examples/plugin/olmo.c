/* A provider of a family that frit lacks: OLMo, from a checkpoint or a GGUF file.
 * It writes only the graph. frit maps the tensors in whatever encoding they have, and reads the tokenizer. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "frit_plugin.h"

enum { MAX_LAYERS = 256, MAX_SIZE = 1 << 24, BYTES_A_LAYER = 4096 };

/* What a format calls things. `$` stands for a layer's number. */
typedef struct {
    const char *width, *mlp_width, *layers, *heads, *kv_heads, *context, *theta, *epsilon, *clip, *scaling;
    const char *table, *head, *q, *k, *v, *o, *gate, *up, *down;
    /* GGUF reorders the rows of q and k, so that a rotation pairs neighbours. */
    const char *adjacent;
} Names;

static const Names CHECKPOINT = {
    "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads",
    "max_position_embeddings", "/rope_parameters/rope_theta", "layer_norm_eps", "clip_qkv", "rope_scaling",
    "model.embed_tokens.weight", "lm_head.weight",
    "model.layers.$.self_attn.q_proj.weight", "model.layers.$.self_attn.k_proj.weight",
    "model.layers.$.self_attn.v_proj.weight", "model.layers.$.self_attn.o_proj.weight",
    "model.layers.$.mlp.gate_proj.weight", "model.layers.$.mlp.up_proj.weight", "model.layers.$.mlp.down_proj.weight",
    "false",
};

static const Names GGUF = {
    "olmo.embedding_length", "olmo.feed_forward_length", "olmo.block_count", "olmo.attention.head_count",
    "olmo.attention.head_count_kv", "olmo.context_length", "olmo.rope.freq_base", "olmo.attention.layer_norm_epsilon",
    "olmo.attention.clamp_kqv", "olmo.rope.scaling.type",
    "token_embd.weight", "output.weight",
    "blk.$.attn_q.weight", "blk.$.attn_k.weight", "blk.$.attn_v.weight", "blk.$.attn_output.weight",
    "blk.$.ffn_gate.weight", "blk.$.ffn_up.weight", "blk.$.ffn_down.weight",
    "true",
};

/* The graph's text so far, and what it is written from. Numbers with a fraction stay JSON, which no locale changes. */
typedef struct {
    const Names *names;
    long width, mlp_width, heads, kv_heads, head_width, layer;
    const char *epsilon, *clip;
    char *text, *end;
} Graph;

static const char *setting(frit_blueprint *model, const char *key, const char *otherwise) {
    const char *json = model->setting(model, key);
    return json ? json : otherwise;
}

/* A count from 1 to `most`. Without one the model is refused, and 1 stands in. */
static long size(frit_blueprint *model, const char *key, const char *otherwise, long most) {
    char message[128], *rest;
    const long number = strtol(setting(model, key, otherwise), &rest, 10);
    if (number >= 1 && number <= most && !*rest) return number;
    snprintf(message, sizeof message, "the setting '%s' must be a number from 1 to %ld", key, most);
    model->fail(model, message);
    return 1;
}

/* Refuses any value of a setting but the one that this graph computes. */
static void only(frit_blueprint *model, const char *key, const char *json) {
    char message[256];
    const char *found = setting(model, key, json);
    snprintf(message, sizeof message, "the setting '%s' is %.100s, but only %s is implemented", key, found, json);
    if (strcmp(found, json) != 0) model->fail(model, message);
}

/* Adds a line of up to 255 bytes, with the layer's number for each `$`. */
static void line(Graph *graph, const char *format, ...) {
    char formatted[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(formatted, sizeof formatted, format, arguments);
    va_end(arguments);
    for (const char *next = formatted; *next; next++) {
        graph->end += *next == '$' ? sprintf(graph->end, "%ld", graph->layer) : sprintf(graph->end, "%c", *next);
    }
    graph->end += sprintf(graph->end, "\n");
}

static void linear(Graph *graph, const char *result, const char *x, const char *weight, long outputs, long inputs) {
    line(graph, "param %s: f32[%ld, %ld]", weight, outputs, inputs);
    line(graph, "%s$ = matmul(%s$, %s, transposed=true)", result, x, weight);
}

/* OLMo's norms learn nothing. */
static void norm(Graph *graph, const char *result, const char *x) {
    line(graph, "%s$ = layer_norm(%s$, ones, zeros, epsilon=%.32s)", result, x, graph->epsilon);
}

/* Gives `NAME.heads`: a projection, clipped and cut into heads. */
static void heads(Graph *graph, const char *name, const char *weight, long count) {
    linear(graph, name, "normed", weight, count * graph->head_width, graph->width);
    if (graph->clip) {
        line(graph, "%s.low$ = min(%s$, most)", name, name);
        line(graph, "%s.clipped$ = max(%s.low$, least)", name, name);
    }
    line(graph, "%s.heads$ = reshape(%s%s$, shape=[tokens, %ld, %ld])", name, name, graph->clip ? ".clipped" : "", count,
         graph->head_width);
}

/* From `x$` to the next layer's. */
static void layer(Graph *graph) {
    const Names *names = graph->names;
    line(graph, "state keys$: keys f16[%ld, %ld]", graph->kv_heads, graph->head_width);
    line(graph, "state values$: values f16[%ld, %ld]", graph->kv_heads, graph->head_width);
    line(graph, "scope layer$ {");
    norm(graph, "normed", "x");
    heads(graph, "q", names->q, graph->heads);
    heads(graph, "k", names->k, graph->kv_heads);
    heads(graph, "v", names->v, graph->kv_heads);
    line(graph, "q.turned$ = rope(q.heads$, cos, sin, adjacent=%s)", names->adjacent);
    line(graph, "k.turned$ = rope(k.heads$, cos, sin, adjacent=%s)", names->adjacent);
    line(graph, "totals$ = append(k.turned$, slots, past, lengths, state=keys$)");
    line(graph, "v.totals$ = append(v.heads$, slots, past, lengths, state=values$)");
    line(graph, "k.all$ = read(slots, totals$, state=keys$, size=cached$)");
    line(graph, "v.all$ = read(slots, totals$, state=values$, size=cached$)");
    /* The inverse square root by Newton's method, so that the plugin links to no library. */
    double scale = 1.0 / (double)graph->head_width;
    for (int step = 0; step < 64; step++) scale *= 1.5 - 0.5 * (double)graph->head_width * scale * scale;
    line(graph, "mixed$ = attention(q.turned$, k.all$, v.all$, lengths, totals$, options={scale=%.0fe-12, causal=true})",
         scale * 1e12);
    line(graph, "flat$ = reshape(mixed$, shape=[tokens, %ld])", graph->width);
    linear(graph, "attended", "flat", names->o, graph->width, graph->width);
    line(graph, "middle$ = add(x$, attended$)");
    norm(graph, "inner", "middle");
    linear(graph, "gate", "inner", names->gate, graph->mlp_width, graph->width);
    linear(graph, "up", "inner", names->up, graph->mlp_width, graph->width);
    line(graph, "opened$ = silu(gate$)");
    line(graph, "gated$ = mul(opened$, up$)");
    linear(graph, "down", "gated", names->down, graph->width, graph->mlp_width);
    line(graph, "x%ld = add(middle$, down$)\n}", graph->layer + 1);
}

/* The inputs of a step, and what all layers share. */
static void opening(Graph *graph, const char *theta, long vocabulary) {
    line(graph, "frit graph 1\ninput tokens: i64[tokens]\ninput positions: i64[tokens]\ninput slots: i64[sequences]");
    line(graph, "input past: i64[sequences]\ninput lengths: i64[sequences]\ninput rows: i64[wanted]");
    line(graph, "one = f32[] {1}\nones = broadcast(one, shape=[%ld])\nzeros = sub(ones, ones)", graph->width);
    if (graph->clip) line(graph, "most = f32[] {%.32s}\nleast = neg(most)", graph->clip);
    line(graph, "theta = f32[] {%.32s}\npairs = f32[] {-%ld}", theta, graph->head_width / 2);
    line(graph, "pair = iota(len=%ld)\nnumber = cast(pair, to=f32)\npower = div(number, pairs)", graph->head_width / 2);
    line(graph, "speeds = pow(theta, power)\nplaces = cast(positions, to=f32)\ncolumn = reshape(places, shape=[tokens, 1])");
    line(graph, "angles = mul(column, speeds)\ncos = cos(angles)\nsin = sin(angles)");
    line(graph, "param %s: f32[%ld, %ld]", graph->names->table, vocabulary, graph->width);
    line(graph, "x0 = gather(%s, tokens, axis=0)", graph->names->table);
}

static void build(frit_blueprint *model, void *context) {
    (void)context;
    const Names *names = model->setting(model, "general.architecture") ? &GGUF : &CHECKPOINT;
    only(model, "hidden_act", "\"silu\"");
    only(model, "/rope_parameters/rope_type", "\"default\"");
    only(model, names->scaling, "\"none\"");
    const char *table = model->shape(model, names->table);
    const long layers = size(model, names->layers, "", MAX_LAYERS), tokens = size(model, names->context, "", MAX_SIZE);
    const long vocabulary = table ? strtol(table + 1, NULL, 10) : 1;
    Graph graph = {
        .names = names,
        .width = size(model, names->width, "", MAX_SIZE),
        .mlp_width = size(model, names->mlp_width, "", MAX_SIZE),
        .heads = size(model, names->heads, "", MAX_SIZE),
        .kv_heads = size(model, names->kv_heads, setting(model, names->heads, ""), MAX_SIZE),
        .epsilon = setting(model, names->epsilon, "1e-5"),
        .clip = model->setting(model, names->clip),
        .text = malloc((size_t)(layers + 1) * BYTES_A_LAYER),
    };
    /* In GGUF a clip of zero is none. */
    if (names == &GGUF && graph.clip && strcmp(graph.clip, "0.0") == 0) graph.clip = NULL;
    graph.head_width = graph.width / graph.heads, graph.end = graph.text;
    if (!graph.text || graph.head_width < 2 || graph.kv_heads > graph.heads) {
        model->fail(model, graph.text ? "the numbers of heads do not suit the width" : "out of memory");
        free(graph.text);
        return;
    }

    opening(&graph, setting(model, names->theta, setting(model, "rope_theta", "10000")), vocabulary);
    for (; graph.layer < layers; graph.layer++) layer(&graph);
    line(&graph, "asked$ = gather(x$, rows, axis=0)");
    norm(&graph, "last", "asked");
    if (strcmp(setting(model, "tie_word_embeddings", ""), "true") == 0 || (names == &GGUF && !model->shape(model, names->head))) {
        model->discard(model, names->head);
        line(&graph, "logits$ = matmul(last$, %s, transposed=true)", names->table);
    } else {
        linear(&graph, "logits", "last", names->head, vocabulary, graph.width);
    }
    line(&graph, "output logits = logits$");
    model->function(model, "step", graph.text);
    free(graph.text);

    char entry[128];
    snprintf(entry, sizeof entry, "{\"kind\": \"generate\", \"function\": \"step\", \"context\": %ld}", tokens);
    model->entry(model, entry);
}

static const char *const OLMO[] = {"olmo", NULL};

const frit_provider olmo_provider = {.name = "olmo", .gguf_architectures = OLMO, .model_types = OLMO, .build = build};
