#include "reader/record/sources/extents.h"

#include <search.h>

// Overlapping extents compare as equal, so a search finds any extent that overlaps the key.
static int compare_extents(const void *first, const void *second)
{
    const struct extent *a = first, *b = second;
    return (a->start >= b->end) - (a->end <= b->start);
}

bool extent_drop(struct extent *piece)
{
    if (--*piece->pieces)
        return false;
    free(piece->pieces);
    return true;
}

static void free_extent(void *extent)
{
    extent_drop(extent);
    free(extent);
}

void extents_deinit(struct extents *extents)
{
    tdestroy(extents->tree, free_extent);
    extents->tree = NULL;
    vector_deinit(&extents->cut);
}

void extents_put(struct extents *extents, struct extent extent)
{
    struct extent *kept = must_calloc(1, sizeof *kept);
    *kept = extent;
    if (!kept->pieces) {
        kept->pieces = must_calloc(1, sizeof *kept->pieces);
        *kept->pieces = 1;
    }
    struct extent **node = tsearch(kept, &extents->tree, compare_extents);
    if (!node || *node != kept)
        free_extent(kept);
}

static struct extent *find_overlap(const struct extents *extents, uint64_t start, uint64_t end)
{
    struct extent **node =
        start < end ? tfind(&(struct extent){start, end}, &extents->tree, compare_extents) : NULL;
    return node ? *node : NULL;
}

static void keep_part(struct extents *extents, struct extent extent, uint64_t start, uint64_t end)
{
    if (start >= end)
        return;
    extent.start = start;
    extent.end = end;
    ++*extent.pieces;
    extents_put(extents, extent);
}

const extent_list *extents_cut(struct extents *extents, uint64_t start, uint64_t end)
{
    extents->cut.count = 0;
    for (struct extent *found; (found = find_overlap(extents, start, end));) {
        struct extent piece = *found;
        tdelete(found, &extents->tree, compare_extents);
        free(found);
        keep_part(extents, piece, piece.start, start);
        keep_part(extents, piece, end, piece.end);
        piece.start = MAXIMUM(piece.start, start);
        piece.end = MINIMUM(piece.end, end);
        vector_push(&extents->cut, piece);
    }
    return &extents->cut;
}

const struct extent *extents_find(const struct extents *extents, uint64_t address)
{
    return find_overlap(extents, address, address + 1);
}

// twalk passes no context, and twalk_r needs glibc 2.30.
static __thread extent_list *listed;

static void list_extent(const void *node, VISIT visit, int depth)
{
    (void)depth;
    if (visit == postorder || visit == leaf)
        vector_push(listed, **(const struct extent *const *)node);
}

extent_list extents_list(const struct extents *extents)
{
    extent_list list = {0};
    listed = &list;
    twalk(extents->tree, list_extent);
    listed = NULL;
    return list;
}
