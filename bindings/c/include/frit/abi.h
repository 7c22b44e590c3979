/* All that the library exports. Every language but Python and Node.js is bound through these functions, and
 * <frit/frit.h> is their typed form for C.
 *
 * An item is an argument or a result: a number, text, a list, an object such as a model, or an error. NULL is the item
 * that stands for nothing. Items never change, and any thread may read or free them. No function aborts on bad input or
 * lets a panic through: it gives an error item, and passing one on gives it again. */
#ifndef FRIT_ABI_H
#define FRIT_ABI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct frit_item frit_item;

enum frit_tag {
    FRIT_NONE,
    FRIT_BOOL,
    FRIT_INT,
    FRIT_FLOAT,
    FRIT_TEXT,
    FRIT_BYTES,
    FRIT_LIST,
    FRIT_MAP,
    FRIT_OBJECT,
    FRIT_ERROR
};

/* Making items. The caller owns each result, and frees it or hands it to a function that takes it. */

frit_item *frit_item_bool(int32_t value);
frit_item *frit_item_int(int64_t value);
frit_item *frit_item_float(double value);
/* Copies `size` bytes of UTF-8. */
frit_item *frit_item_text(const char *text, size_t size);
/* Copies the bytes if `release` is NULL. Otherwise it borrows them, and calls `release(owner)` on any thread once
 * nothing reads them any more. */
frit_item *frit_item_bytes(const void *data, size_t size, void (*release)(void *owner), void *owner);
/* Takes the items, which may nest 64 deep. */
frit_item *frit_item_list(frit_item *const *items, size_t count);
/* Takes `2 * count` items: a text for each name, and then its value. */
frit_item *frit_item_map(frit_item *const *items, size_t count);
/* Another owner of the same item. An object lives until its last owner is freed. */
frit_item *frit_item_share(const frit_item *item);
void frit_item_free(frit_item *item);

/* Calls the method with this name, such as "Model.chat", and takes the arguments, of which the object is the first.
 * `cancel` is NULL, or an object of the class Cancel that is only borrowed. */
frit_item *frit_call(const char *method, frit_item *const *arguments, size_t count, const frit_item *cancel);

/* Reading items. Pointers live as long as the item. An item of another tag reads as zero or NULL. */

/* One of `enum frit_tag`. */
int32_t frit_item_tag(const frit_item *item);
/* A whole number, a bool as 0 or 1, or the code of an error's kind. */
int64_t frit_item_to_int(const frit_item *item);
double frit_item_to_float(const frit_item *item);
/* Bytes, or UTF-8 with a zero after it: a text, the name of an object's class, or the message of an error. */
const void *frit_item_data(const frit_item *item);
/* The bytes of that data without the zero, or the entries of a list or a map. */
size_t frit_item_size(const frit_item *item);
/* An entry of a list, or a value of a map. */
const frit_item *frit_item_at(const frit_item *item, size_t index);
/* The text that names a value of a map. */
const frit_item *frit_item_name_at(const frit_item *item, size_t index);

#ifdef __cplusplus
}
#endif

#endif
