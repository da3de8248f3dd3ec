#include "reader/heap/malloc/allocators.h"

#include "reader/heap/malloc/glibc/glibc.h"
#include "reader/heap/malloc/jemalloc/jemalloc.h"
#include "reader/heap/malloc/join.h"
#include "reader/heap/malloc/mimalloc.h"
#include "reader/heap/modules.h"
#include "share/util/text.h"

// It is known only by its file name, which is all that a core tells when its files are missing.
static const struct allocator tcmalloc = {"tcmalloc", {"libtcmalloc"}};

const struct allocator *const allocators[] = {&jemalloc_allocator, &glibc_allocator, &tcmalloc,
                                              &mimalloc_allocator, NULL};

void allocators_walk(struct heap *heap, struct space *space)
{
    *heap = (struct heap){0};
    for (size_t i = 0; allocators[i]; i++) {
        AUTO(heap) part = {0};
        bool is_found = allocators[i]->walk && allocators[i]->walk(&part, space);
        // Why an allocator has no heap matters only if no other has one.
        if (is_found || !heap->allocator)
            heaps_join(heap, &part);
        if (is_found && !heap->allocator)
            heap->allocator = allocators[i];
        heap->unread = part.unread ? part.unread : heap->unread;
    }
}

const struct allocator *allocator_of_library(const char *file_name)
{
    for (size_t i = 0; allocators[i]; i++) {
        for (size_t j = 0; j < LENGTH(allocators[i]->libraries) && allocators[i]->libraries[j]; j++) {
            if (text_starts_with(file_name, allocators[i]->libraries[j]))
                return allocators[i];
        }
    }
    return NULL;
}

static bool is_of_walkable_allocator(struct space *space, const struct region *module)
{
    for (size_t i = 0; allocators[i]; i++) {
        for (size_t j = 0; j < LENGTH(allocators[i]->symbols) && allocators[i]->symbols[j]; j++) {
            if (allocators[i]->walk && module_symbol(space, module, allocators[i]->symbols[j]))
                return true;
        }
    }
    return false;
}

static bool was_walked(const struct heap *heap, const struct region *region)
{
    vector_for_each(module, &heap->modules) {
        if (text_equal(*module, region->path))
            return true;
    }
    return false;
}

const char *allocators_find_unsupported(const struct heap *heap, struct space *space)
{
    if (heap->unread)
        return heap->unread;
    vector_for_each(region, &space->regions) {
        if (was_walked(heap, region))
            continue;
        const char *name = path_file_name(region->path);
        const struct allocator *known = allocator_of_library(name);
        if ((known && !known->symbols[0]) ||
            (module_symbol(space, region, "malloc") && !is_of_walkable_allocator(space, region)))
            return name;
    }
    return NULL;
}
