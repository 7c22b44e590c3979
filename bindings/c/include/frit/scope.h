// Memory, errors and cancelling, and the types that all calls share.
//
// Text is UTF-8 that ends with a zero. A zero within it is written as the bytes C0 80, in both directions.
#ifndef FRIT_SCOPE_H
#define FRIT_SCOPE_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "abi.h"
#include "errors.h"

/// Owns all that the calls with it have given, and holds the first error among them. Start one as `{0}`.
///
/// One thread uses a scope at a time. What it owns may go to calls with any scope and on any thread, until it is freed.
typedef struct frit_scope {
    /// While this is not `FRIT_OK`, calls do nothing, and give zero, NULL or what is empty. Reset it to go on.
    frit_error error;
    /// What went wrong.
    const char *message;
    /// If it is set, `frit_cancel_cancel` ends this scope's calls from another thread.
    struct frit_cancel *cancel;
    /// Private.
    struct frit_owned *owned;
} frit_scope;

/// Private: an item, or the start of some memory.
struct frit_owned {
    struct frit_owned *next;
    frit_item *item;
};

/// Frees all that the scope owns, its message too, and leaves it as new.
///
/// An object lives on while another needs it, or if another scope keeps it, as after `frit_model_keep(other, model)`.
static inline void frit_scope_free(frit_scope *scope) {
    if (!scope) return;
    while (scope->owned) {
        struct frit_owned *owned = scope->owned;
        scope->owned = owned->next;
        frit_item_free(owned->item);
        free(owned);
    }
    memset(scope, 0, sizeof *scope);
}

typedef struct frit_bytes {
    const void *data;
    size_t size;
} frit_bytes;

/// A number or a bool that may be unset, as it is when all of it is zero.
typedef struct frit_optional_bool {
    bool value;
    bool is_set;
} frit_optional_bool;

typedef struct frit_optional_int {
    int64_t value;
    bool is_set;
} frit_optional_int;

typedef struct frit_optional_float {
    double value;
    bool is_set;
} frit_optional_float;

/// Initializes one of those, even to zero: `{.temperature = FRIT_SET(0)}`.
#define FRIT_SET(value) {(value), true}

/// A list or a map that lives to the end of the block, as in `FRIT_INT_LIST(2, 3)` and `FRIT_TENSOR_MAP({"x", x})`.
///
/// Those that are results have a checked way in: `frit_value_list_at(scope, list, 0)` and
/// `frit_tensor_map_get(scope, map, "y")`.
#define FRIT_LITERAL(type, element, ...) \
    ((type){(element[]){__VA_ARGS__}, sizeof((element[]){__VA_ARGS__}) / sizeof(element)})

#endif
