// Checks a call's arrays and takes their addresses in C, where that costs nanoseconds; in Python it
// would cost more than a small model's whole step. OBJECT_BYTES and TUPLE_BYTES are the sizes of
// the headers of a Python object and of a tuple.

#include <stddef.h>

// What follows the object header in NumPy's PyArray_Descr and PyArrayObject, as its ABI fixes it.
typedef struct {
    uintptr_t element;
    char kind, code, byte_order;
} dtype_fields;

typedef struct {
    void *data;
    int rank;
    const intptr_t *shape, *strides;
    void *base;
    const char *dtype;
    int flags;
} array_fields;

enum { C_CONTIGUOUS = 0x1, ALIGNED = 0x100, USABLE = C_CONTIGUOUS | ALIGNED };

static void *data_of(char *object, const fluid_argument *expected) {
    char *const fields = object + OBJECT_BYTES;
    if (((const uintptr_t *)fields)[-1] != expected->type) return NULL;
    if (!expected->element) return fields;
    const array_fields *const array = (const array_fields *)fields;
    const dtype_fields *const dtype = (const dtype_fields *)(array->dtype + OBJECT_BYTES);
    if (dtype->element != expected->element || array->rank != expected->rank) return NULL;
    if (dtype->byte_order != '=' && dtype->byte_order != '|') return NULL;
    for (int axis = 0; axis < array->rank; axis++)
        if (array->shape[axis] != expected->shape[axis]) return NULL;
    return (array->flags & USABLE) == USABLE ? array->data : NULL;
}
