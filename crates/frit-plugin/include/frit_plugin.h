/* The table through which a shared library gives frit its model providers. docs/plugins.md is the manual.
 * A plugin needs only this header, and links to nothing of frit's. */
#ifndef FRIT_PLUGIN_H
#define FRIT_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A later version only adds fields at the ends of these structs, and frit takes every version up to its own. */
#define FRIT_PLUGIN_VERSION 1

/* One model that is being built. It and all that it gives are valid until `build` returns, on that thread.
 *
 * Strings are UTF-8 and end in a zero. frit copies whatever it is given. If a call fails, frit keeps the first error and
 * reports it after `build`, so a provider need not check each one. */
typedef struct frit_blueprint frit_blueprint;
struct frit_blueprint {
    /* The id as it was given, or the path of the local file or folder: the system's bytes, which on Windows are
     * UTF-8 and not what fopen takes. */
    const char *source;

    /* A value in config.json or the GGUF metadata, as JSON, or NULL if it is absent or null. A key that starts with '/'
     * is a JSON Pointer, such as "/rope_parameters/rope_theta", and "" is the whole. */
    const char *(*setting)(frit_blueprint *, const char *key);
    /* The shape of a tensor of the source as a JSON list, or NULL if there is none. "" gives an object with all. */
    const char *(*shape)(frit_blueprint *, const char *tensor);

    /* Adds a function, in the text of docs/graph-text.md. Its params take the weights or tensors of their names. */
    void (*function)(frit_blueprint *, const char *name, const char *graph);
    /* Adds a weight of a type such as "f32", from `size` bytes in row-major order. */
    void (*weight)(frit_blueprint *, const char *name, const char *type, const size_t *shape, size_t rank,
                   const void *bytes, size_t size);
    /* Says that the model has no use for a tensor of the source, which is otherwise an error. */
    void (*discard)(frit_blueprint *, const char *tensor);
    /* Adds a file, such as tokenizer.json, or replaces the source's. */
    void (*file)(frit_blueprint *, const char *name, const void *bytes, size_t size);
    /* Adds the entry for a task, in the JSON of docs/format.md. */
    void (*entry)(frit_blueprint *, const char *json);
    /* Sets "name", "architecture" or "license" on the model's card, adds an "author", or else sets that metadata. */
    void (*card)(frit_blueprint *, const char *key, const char *value);
    /* Refuses the model. */
    void (*fail)(frit_blueprint *, const char *message);
};

typedef struct {
    /* What errors and the model's card call it. */
    const char *name;
    /* What it claims. Each list ends in NULL, or is NULL. */
    const char *const *ids;
    const char *const *extensions;
    const char *const *gguf_architectures;
    const char *const *model_types;
    /* Several threads may call this at once. It must not unwind or jump out. */
    void (*build)(frit_blueprint *, void *context);
    /* What `build` is given. */
    void *context;
} frit_provider;

typedef struct {
    /* FRIT_PLUGIN_VERSION. It is the first field in every version. */
    uint32_t version;
    /* Ends in NULL. */
    const frit_provider *const *providers;
} frit_plugin_table;

/* The one symbol that a plugin exports. It is told frit's own version of the table, and so can give an older one.
 * The table must last as long as the process. */
#ifdef _WIN32
__declspec(dllexport)
#else
__attribute__((visibility("default")))
#endif
const frit_plugin_table *frit_plugin(uint32_t frit_version);

#ifdef __cplusplus
}
#endif

#endif
