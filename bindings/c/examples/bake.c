// `bake OUT` bakes the layer into a file, and runs that.
#include "layer.h"

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: bake OUT\n", stderr);
        return 2;
    }
    frit_scope scope = {0}, *s = &scope;
    frit_graph *graph = frit_graph_new(s);
    frit_graph_output(s, graph, "y", add_layer(s, graph).y);
    frit_bake_graph(s, graph, FRIT_TENSOR_MAP({"weight", some_weight(s)}), argv[1], NULL);

    frit_model *model = frit_model_new(s, argv[1], NULL);
    frit_text_list tasks = frit_model_tasks(s, model);
    printf("tasks:");
    for (size_t at = 0; at < tasks.count; at++) printf(" %s", tasks.items[at]);
    printf("\n");
    show_entry(s, frit_model_run(s, model, FRIT_TENSOR_MAP({"x", some_x(s)})), "y");
    return finish(s);
}
