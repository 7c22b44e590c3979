// Between C's values and items. `frit_put_*` gives an item to its caller. `frit_get_*` reads one that the scope owns,
// and reads NULL, which is what a failed call gives, as zero or as empty.
#ifndef FRIT_DETAIL_CONVERT_H
#define FRIT_DETAIL_CONVERT_H

#include <inttypes.h>
#include <stdio.h>

#include "../scope.h"

// ---- Scopes ----

static inline void frit_scope_fail(frit_scope *scope, frit_error error, const char *message) {
    if (!scope || scope->error) return;
    scope->error = error;
    scope->message = message;
}

static inline void *frit_scope_allocate(frit_scope *scope, size_t size) {
    struct frit_owned *owned = scope ? (struct frit_owned *)calloc(1, sizeof *owned + size) : NULL;
    if (!owned) {
        frit_scope_fail(scope, FRIT_ERROR_OUT_OF_MEMORY, "out of memory");
        return NULL;
    }
    owned->next = scope->owned;
    scope->owned = owned;
    return owned + 1;
}

static inline frit_item *frit_scope_own(frit_scope *scope, frit_item *item) {
    if (item && frit_scope_allocate(scope, 0)) return scope->owned->item = item;
    frit_item_free(item);
    return NULL;
}

static inline void frit_scope_miss(frit_scope *scope, const char *name) {
    static const char format[] = "the result has no entry '%s'";
    const char *shown = name ? name : "";
    size_t size = sizeof format + strlen(shown);
    char *message = (char *)frit_scope_allocate(scope, size);
    if (message) snprintf(message, size, format, shown);
    frit_scope_fail(scope, FRIT_ERROR_INPUT, message);
}

// ---- Text and bytes ----

static inline frit_item *frit_put_text(const char *text) {
    if (!text) return NULL;
    size_t size = strlen(text), written = 0;
    if (!strstr(text, "\xC0\x80")) return frit_item_text(text, size);
    char *plain = (char *)malloc(size);
    for (size_t at = 0; plain && at < size; at++) {
        bool is_zero = text[at] == '\xC0' && text[at + 1] == '\x80';
        plain[written++] = is_zero ? '\0' : text[at];
        at += is_zero;
    }
    frit_item *item = frit_item_text(plain, plain ? written : size);
    free(plain);
    return item;
}

static inline const char *frit_get_text(frit_scope *scope, const frit_item *item) {
    // A size of a graph's value is text in C, even if it is a number.
    if (frit_item_tag(item) == FRIT_INT) {
        const size_t most = sizeof "-9223372036854775808";
        char *digits = (char *)frit_scope_allocate(scope, most);
        if (digits) snprintf(digits, most, "%" PRId64, frit_item_to_int(item));
        return digits ? digits : "";
    }
    const char *text = (const char *)frit_item_data(item);
    size_t size = frit_item_size(item);
    if (!text || strlen(text) == size) return text ? text : "";
    char *marked = (char *)frit_scope_allocate(scope, 2 * size + 1);
    for (size_t at = 0, written = 0; marked && at < size; at++) {
        if (!text[at]) marked[written++] = '\xC0';
        marked[written++] = text[at] ? text[at] : '\x80';
    }
    return marked ? marked : "";
}

static inline frit_item *frit_put_optional_text(const char *text) {
    return frit_put_text(text);
}

static inline const char *frit_get_optional_text(frit_scope *scope, const frit_item *item) {
    return item ? frit_get_text(scope, item) : NULL;
}

static inline frit_item *frit_put_bytes(frit_bytes bytes) {
    return frit_item_bytes(bytes.data, bytes.size, NULL, NULL);
}

static inline frit_bytes frit_get_bytes(frit_scope *scope, const frit_item *item) {
    frit_bytes bytes = {frit_item_data(item), frit_item_size(item)};
    (void)scope;
    return bytes;
}

// ---- Calls ----

static inline const frit_item *frit_scope_call(frit_scope *scope, const char *method, frit_item **given, size_t count) {
    if (!scope || scope->error) {
        while (count) frit_item_free(given[--count]);
        return NULL;
    }
    // Its own scope may be freed while the call is under way.
    frit_item *cancel = frit_item_share((const frit_item *)scope->cancel);
    const frit_item *result = frit_scope_own(scope, frit_call(method, given, count, cancel));
    frit_item_free(cancel);
    if (frit_item_tag(result) != FRIT_ERROR) return result;
    frit_scope_fail(scope, (frit_error)frit_item_to_int(result), frit_get_text(scope, result));
    return NULL;
}

// ---- Options ----

typedef struct frit_field {
    const char *name;
    frit_item *value;
} frit_field;

#define FRIT_IS_SET(list) ((list).items || (list).count)

// Room for the items of a list or a map. Without it, the library is given NULL, and makes the error.
static inline frit_item **frit_room(const void *source, size_t count, size_t each) {
    return source && count ? (frit_item **)calloc(count, each * sizeof(frit_item *)) : NULL;
}

static inline frit_item *frit_put_fields(frit_field *fields, size_t count) {
    frit_item **items = frit_room(fields, count, 2);
    size_t set = 0;
    for (size_t at = 0; at < count; at++) {
        if (!items || !fields[at].value) {
            frit_item_free(fields[at].value);
            continue;
        }
        items[2 * set] = frit_put_text(fields[at].name);
        items[2 * set++ + 1] = fields[at].value;
    }
    frit_item *map = frit_item_map(items, items ? set : count);
    free(items);
    return map;
}

// ---- The same for many types ----

// A value that is not zero counts as set, so that `options.top_k.value = 40` is not lost.
#define FRIT_DEFINE_SCALAR(slug, type, read) \
    static inline frit_item *frit_put_##slug(type value) { \
        return frit_item_##slug(value); \
    } \
    static inline frit_item *frit_put_optional_##slug(frit_optional_##slug it) { \
        return it.is_set || it.value != 0 ? frit_item_##slug(it.value) : NULL; \
    } \
    static inline type frit_get_##slug(frit_scope *scope, const frit_item *item) { \
        (void)scope; \
        return read(item); \
    } \
    static inline frit_optional_##slug frit_get_optional_##slug(frit_scope *scope, const frit_item *item) { \
        frit_optional_##slug it = {frit_get_##slug(scope, item), item != NULL}; \
        return it; \
    }

FRIT_DEFINE_SCALAR(bool, bool, 0 != frit_item_to_int)
FRIT_DEFINE_SCALAR(int, int64_t, frit_item_to_int)
FRIT_DEFINE_SCALAR(float, double, frit_item_to_float)

#define FRIT_DEFINE_CLASS(slug) \
    static inline frit_item *frit_put_##slug(const frit_##slug *object) { \
        return frit_item_share((const frit_item *)object); \
    } \
    static inline frit_##slug *frit_get_##slug(frit_scope *scope, const frit_item *item) { \
        (void)scope; \
        return (frit_##slug *)(uintptr_t)item; \
    } \
    static inline frit_##slug *frit_##slug##_keep(frit_scope *scope, const frit_##slug *object) { \
        return (frit_##slug *)frit_scope_own(scope, frit_put_##slug(object)); \
    }

#define FRIT_DEFINE_PUT_LIST(slug) \
    static inline frit_item *frit_put_##slug##_list(frit_##slug##_list list) { \
        frit_item **items = frit_room(list.items, list.count, 1); \
        for (size_t at = 0; items && at < list.count; at++) items[at] = frit_put_##slug(list.items[at]); \
        frit_item *item = frit_item_list(items, list.count); \
        free(items); \
        return item; \
    }

#define FRIT_DEFINE_PUT_MAP(slug) \
    static inline frit_item *frit_put_##slug##_map(frit_##slug##_map map) { \
        frit_item **items = frit_room(map.items, map.count, 2); \
        for (size_t at = 0; items && at < map.count; at++) { \
            items[2 * at] = frit_put_text(map.items[at].name); \
            items[2 * at + 1] = frit_put_##slug(map.items[at].value); \
        } \
        frit_item *item = frit_item_map(items, map.count); \
        free(items); \
        return item; \
    }

#define FRIT_DEFINE_GET_LIST(slug, type) \
    static inline frit_##slug##_list frit_get_##slug##_list(frit_scope *scope, const frit_item *item) { \
        size_t count = frit_item_size(item); \
        type *items = count ? (type *)frit_scope_allocate(scope, count * sizeof *items) : NULL; \
        frit_##slug##_list list = {items, items ? count : 0}; \
        for (size_t at = 0; at < list.count; at++) items[at] = frit_get_##slug(scope, frit_item_at(item, at)); \
        return list; \
    } \
    static inline type frit_##slug##_list_at(frit_scope *scope, frit_##slug##_list list, size_t index) { \
        if (index < list.count) return list.items[index]; \
        frit_scope_fail(scope, FRIT_ERROR_INPUT, "the index is past the end of the list"); \
        return frit_get_##slug(scope, NULL); \
    }

#define FRIT_DEFINE_GET_MAP(slug, type) \
    static inline frit_##slug##_map frit_get_##slug##_map(frit_scope *scope, const frit_item *item) { \
        size_t count = frit_item_size(item), size = count * sizeof(frit_##slug##_entry); \
        frit_##slug##_entry *items = count ? (frit_##slug##_entry *)frit_scope_allocate(scope, size) : NULL; \
        frit_##slug##_map map = {items, items ? count : 0}; \
        for (size_t at = 0; at < map.count; at++) { \
            items[at].name = frit_get_text(scope, frit_item_name_at(item, at)); \
            items[at].value = frit_get_##slug(scope, frit_item_at(item, at)); \
        } \
        return map; \
    } \
    static inline type frit_##slug##_map_get(frit_scope *scope, frit_##slug##_map map, const char *name) { \
        for (size_t at = 0; name && at < map.count; at++) { \
            if (strcmp(map.items[at].name, name) == 0) return map.items[at].value; \
        } \
        frit_scope_miss(scope, name); \
        return frit_get_##slug(scope, NULL); \
    }

#endif
