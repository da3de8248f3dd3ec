// Allocation that cannot fail, scope-exit cleanup, and growing arrays.
#pragma once

#include "share/util/compiler.h"

#include <stddef.h>
#include <stdlib.h>
#include <unistd.h>

// The status with which the program ends when memory runs out.
extern int out_of_memory_status;

__attribute__((returns_nonnull)) void *must_calloc(size_t count, size_t size);
__attribute__((returns_nonnull)) void *must_reallocarray(void *block, size_t count, size_t size);
__attribute__((returns_nonnull)) char *must_strndup(const char *text, size_t limit);
__attribute__((returns_nonnull)) char *must_strdup(const char *text);
__attribute__((returns_nonnull)) char *must_asprintf(const char *format, ...) PRINTF_LIKE(1, 2);

// Returns zeroed memory for a hash table. A large table gets huge pages, because it is accessed at random.
__attribute__((returns_nonnull)) void *table_memory_new(size_t size);
void table_memory_free(void *memory, size_t size);

// Asks for huge pages for a large block of malloc that is yet to be filled, and returns it.
void *with_huge_pages(void *block);

static inline void free_pointer_at(void *pointer)
{
    free(*(void **)pointer);
}

static inline void close_fd_at(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

// AUTO_FREE also frees a VECTOR, whose first member is its items.
#define AUTO_FREE __attribute__((cleanup(free_pointer_at)))
#define AUTO_CLOSE __attribute__((cleanup(close_fd_at)))
// Declares a `struct type` on which type_deinit runs when its scope ends.
#define AUTO(type) __attribute__((cleanup(type##_deinit))) struct type

// Moves a descriptor out of an AUTO_CLOSE variable.
static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

// An array that starts zeroed and grows by doubling.
#define VECTOR(type) \
    struct { \
        type *items; \
        size_t count, capacity; \
    }

__attribute__((returns_nonnull)) void *vector_grown(void *items, size_t *capacity, size_t wanted,
                                                    size_t item_size);

#define vector_reserve(vector, wanted) \
    do { \
        if (unlikely(!(vector)->items || (wanted) > (vector)->capacity)) \
            (vector)->items = \
                vector_grown((vector)->items, &(vector)->capacity, wanted, sizeof(*(vector)->items)); \
    } while (0)

#define vector_push(vector, ...) \
    do { \
        __typeof__(*(vector)->items) pushed_ = __VA_ARGS__; \
        vector_reserve(vector, (vector)->count + 1); \
        (vector)->items[(vector)->count++] = pushed_; \
    } while (0)

#define vector_last(vector) (&(vector)->items[(vector)->count - 1])

#define vector_remove(vector, index) \
    __builtin_memmove((vector)->items + (index), (vector)->items + (index) + 1, \
                      (--(vector)->count - (index)) * sizeof(*(vector)->items))

#define vector_sort(vector, compare) \
    do { \
        if ((vector)->count > 1) \
            qsort((vector)->items, (vector)->count, sizeof(*(vector)->items), compare); \
    } while (0)

// NOLINTBEGIN(bugprone-macro-parentheses): `item` is being declared
#define vector_for_each(item, vector) \
    for (__typeof__(*(vector)->items) *item = (vector)->items; \
         (item) && (item) < (vector)->items + (vector)->count; (item)++)
// NOLINTEND(bugprone-macro-parentheses)

#define vector_deinit(vector) \
    do { \
        free((vector)->items); \
        (vector)->items = NULL; \
        (vector)->count = (vector)->capacity = 0; \
    } while (0)
