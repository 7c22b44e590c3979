// What the examples share: `y = tanh(x.linear(weight) + 0.5)`, and numbers for it.
#ifndef LAYER_H
#define LAYER_H

#include <frit/frit.h>
#include <stdio.h>

typedef struct layer {
    frit_value *x, *y;
} layer;

static inline layer add_layer(frit_scope *s, frit_graph *graph) {
    frit_value *x = frit_graph_input(s, graph, "x", "f32", "rows, 2");
    frit_value *weight = frit_graph_param(s, graph, "weight", "f32", "3, 2");
    frit_value *sum = frit_value_add(s, frit_value_linear(s, x, weight), frit_value_like(s, x, 0.5));
    return (layer){x, frit_value_tanh(s, sum)};
}

static inline frit_tensor *some_x(frit_scope *s) {
    const float x[] = {1, 2, 3, -4};
    return frit_tensor_new(s, "f32", FRIT_INT_LIST(2, 2), (frit_bytes){x, sizeof x});
}

static inline frit_tensor *some_weight(frit_scope *s) {
    return frit_tensor_from_numbers(s, "f32", FRIT_INT_LIST(3, 2), FRIT_FLOAT_LIST(0.1, 0.2, -0.3, 0.4, 0.5, -0.6));
}

static inline void show(const char *label, frit_float_list numbers) {
    printf("%s:", label);
    for (size_t at = 0; at < numbers.count; at++) printf(" %.4f", numbers.items[at]);
    printf("\n");
}

static inline void show_entry(frit_scope *s, frit_tensor_map tensors, const char *name) {
    show(name, frit_tensor_to_numbers(s, frit_tensor_map_get(s, tensors, name)));
}

// Calls do nothing after an error, so one look at the end is enough. Gives the program's exit status.
static inline int finish(frit_scope *s) {
    int status = s->error != FRIT_OK;
    if (s->error) fprintf(stderr, "%s\n", s->message);
    frit_scope_free(s);
    return status;
}

#endif
