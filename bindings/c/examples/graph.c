// Builds a graph with a gradient, and runs it.
#include "layer.h"

int main(void) {
    frit_scope scope = {0}, *s = &scope;
    frit_graph *graph = frit_graph_new(s);
    layer it = add_layer(s, graph);
    frit_value *total = frit_value_sum(s, frit_value_sum(s, it.y, 0), 1);
    frit_value_list slopes = frit_value_grad(s, total, FRIT_VALUE_LIST(it.x));
    frit_graph_output(s, graph, "y", it.y);
    frit_graph_output(s, graph, "slope", frit_value_list_at(s, slopes, 0));

    frit_session *session = frit_session_new(s, graph, NULL);
    frit_session_set_param(s, session, "weight", some_weight(s));
    frit_tensor_map outputs = frit_session_run(s, session, FRIT_TENSOR_MAP({"x", some_x(s)}));
    show_entry(s, outputs, "y");
    show_entry(s, outputs, "slope");

    // An error in a scope of its own leaves the first one working.
    frit_scope attempt = {0};
    frit_session_run(&attempt, session, FRIT_TENSOR_MAP({"xs", some_x(s)}));
    if (attempt.error == FRIT_ERROR_INPUT) printf("error: %s\n", attempt.message);
    frit_scope_free(&attempt);
    return finish(s);
}
