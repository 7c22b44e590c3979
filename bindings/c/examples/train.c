// Trains the layer toward a target.
#include "layer.h"

enum { STEPS = 50 };

int main(void) {
    frit_scope scope = {0}, *s = &scope;
    frit_graph *graph = frit_graph_new(s);
    frit_value *y = add_layer(s, graph).y;
    frit_value *miss = frit_value_sub(s, y, frit_graph_input(s, graph, "target", "f32", "rows, 3"));
    frit_graph_output(s, graph, "loss", frit_value_mean(s, frit_value_mean(s, frit_value_mul(s, miss, miss), 0), 1));

    const float wanted[] = {0.5f, 0, -0.5f, 0, 0.5f, 0.25f};
    frit_tensor *target = frit_tensor_new(s, "f32", FRIT_INT_LIST(2, 3), (frit_bytes){wanted, sizeof wanted});
    frit_tensor_map batch = FRIT_TENSOR_MAP({"x", some_x(s)}, {"target", target});
    frit_trainer_options options = {.optimizer = "sgd", .learning_rate = FRIT_SET(0.05)};
    frit_trainer *trainer = frit_trainer_new(s, graph, FRIT_TENSOR_MAP({"weight", some_weight(s)}), &options);
    if (s->error) return finish(s);

    double losses[STEPS];
    for (int at = 0; at < STEPS; at++) {
        // With a scope for each step, their outputs do not pile up.
        frit_scope step = {0};
        losses[at] = frit_trainer_step(&step, trainer, batch).loss;
        if (finish(&step)) {
            frit_scope_free(s);
            return 1;
        }
    }
    show("first loss", FRIT_FLOAT_LIST(losses[0]));
    show("last loss", FRIT_FLOAT_LIST(losses[STEPS - 1]));
    show_entry(s, frit_trainer_params(s, trainer), "weight");
    return finish(s);
}
