#include "reader/heap/scan/reach.h"

#include "reader/heap/malloc/allocators.h"
#include "reader/heap/scan/pointers.h"
#include "reader/heap/scan/stacks.h"

#include <sys/syscall.h>

struct scan {
    struct space *space;
    const struct block_index *index;
    struct graph *graph;
    bool wants_places;
    range_list stacks, no_roots;
    uint32_t block; // the first block that ends after the address being read
};

static void take_root(struct scan *scan, struct root_pointer root)
{
    graph_add_root(scan->graph, root.target, root.kind, root.where);
    if (!scan->wants_places)
        return;
    vector_push(&scan->graph->roots, root);
    scan->graph->pointer_count++;
}

static void take_pointer(struct scan *scan, struct pointer found)
{
    uint64_t place = found.place;
    const struct heap_block *blocks = scan->index->blocks;
    uint32_t block = scan->block, count = scan->index->count;
    while (block < count && blocks[block].start + blocks[block].size <= place)
        block++;
    scan->block = block;
    bool is_in_block = block < count && blocks[block].start <= place;
    if (is_in_block &&
        (place + WORD_SIZE <= blocks[block].start + blocks[block].size || place % WORD_SIZE == 0)) {
        struct edge pointer = {found.target};
        if (scan->wants_places) {
            pointer.offset = edge_offset(place - blocks[block].start);
            pointer.target_offset = found.target_offset;
        }
        graph_add_pointer(scan->graph, block, pointer);
    } else if (!is_in_block && !ranges_contain(&scan->no_roots, place)) {
        take_root(scan,
                  (struct root_pointer){place, found.target, found.target_offset,
                                        ranges_contain(&scan->stacks, place) ? ROOT_STACK : ROOT_MEMORY});
    }
}

static void scan_piece(struct scan *scan, struct pointer_finder *finder, const struct piece *piece)
{
    size_t count;
    const struct pointer *pointers = pointer_finder_search(finder, piece, &count);
    for (size_t i = 0; i < count; i++)
        take_pointer(scan, pointers[i]);
}

static void add_root(struct scan *scan, uint64_t value, enum root_kind kind, uint64_t where)
{
    uint32_t target = pointer_target(scan->index, value, 0);
    if (target != ID_NONE)
        take_root(scan, (struct root_pointer){where, target,
                                              edge_offset(value - scan->index->blocks[target].start), kind});
}

static bool may_be_in_allocator(const struct thread_registers *thread)
{
    int64_t call = thread->syscall;
    return call < 0 || call == SYS_futex || call == SYS_brk || call == SYS_mmap || call == SYS_munmap ||
           call == SYS_mremap || call == SYS_mprotect || call == SYS_madvise;
}

// A thread that is inside malloc or free may hold a block, or a whole free list, by the allocator's own
// handle.
static void add_handle_root(struct scan *scan, uint64_t value, enum root_kind kind, uint64_t where)
{
    for (size_t i = 0; allocators[i]; i++) {
        const struct allocator *allocator = allocators[i];
        uint32_t block =
            allocator->block_of_handle ? allocator->block_of_handle(scan->index, value) : ID_NONE;
        // `seen` is renewed at each power of two, which detects any cycle (Brent's algorithm).
        for (uint64_t steps = 1, seen = ID_NONE; block != ID_NONE && block != seen; steps++) {
            take_root(scan, (struct root_pointer){where, block, OFFSET_UNKNOWN, kind});
            seen = steps & (steps - 1) ? seen : block;
            block = allocator->next_in_free_list(scan->index, scan->space, block);
        }
    }
}

static void scan_thread(struct scan *scan, const struct thread_registers *thread)
{
    enum { ALLOCATOR_FRAMES_SIZE = 256 };
    for (size_t i = 0; i < LENGTH(thread->words); i++)
        add_root(scan, thread->words[i], ROOT_REGISTER, thread->tid);
    if (!may_be_in_allocator(thread))
        return;
    for (size_t i = 0; i < GENERAL_WORDS; i++)
        add_handle_root(scan, thread->words[i], ROOT_REGISTER, thread->tid);
    for (uint64_t at = thread->sp; at - thread->sp < ALLOCATOR_FRAMES_SIZE; at += WORD_SIZE)
        add_handle_root(scan, space_word(scan->space, at), ROOT_STACK, at);
}

static void scan_everything(struct scan *scan, const struct reach_query *query)
{
    struct space *space = scan->space;
    stacks_find(space, &scan->stacks, &scan->no_roots);
    vector_for_each(range, query->no_roots)
        ranges_add(&scan->no_roots, range->start, range->end);
    vector_for_each(range, &space->own)
        ranges_add(&scan->no_roots, range->start, range->end);
    ranges_merge(&scan->stacks);
    ranges_merge(&scan->no_roots);

    const struct piece *piece;
    struct pointer_finder *finder = pointer_finder_new(scan->index);
    for (uint64_t at = 0; (piece = space_next_piece(space, at, SPACE_END)); at = piece->end) {
        scan_piece(scan, finder, piece);
        if (query->on_piece)
            query->on_piece(query->context, piece);
    }
    pointer_finder_free(finder);
    if (space->skips_protected)
        space_note(
            space,
            "the kernel does not let us read the pages that the program has protected, so a block that "
            "only they hold may look lost");
    for (uint32_t block = 0; block < query->count; block++) {
        if (query->blocks[block].is_root)
            take_root(scan,
                      (struct root_pointer){query->blocks[block].start, block, OFFSET_UNKNOWN, ROOT_MEMORY});
    }
    vector_for_each(word, &space->kernel_words)
        add_root(scan, *word, ROOT_KERNEL, 0);
    vector_for_each(thread, &space->threads)
        scan_thread(scan, thread);
}

bool reach_init(struct reach *reach, struct space *space, const struct reach_query *query,
                struct error *error)
{
    *reach = (struct reach){.reachabilities = table_memory_new(query->count)};
    reach->holders = query->wants_holders ? must_calloc(query->count, sizeof *reach->holders) : NULL;
    block_index_init(&reach->index, query->blocks, query->count);
    struct scan scan = {space, &reach->index, &reach->graph, query->wants_places};
    graph_init(&reach->graph, query->count, reach->reachabilities, reach->holders);
    scan_everything(&scan, query);
    bool is_too_large = query->wants_places && reach->graph.pointer_count + query->count >= UINT32_MAX;
    if (!space->failure && !is_too_large)
        graph_decide(&reach->graph, !query->is_partial && !space->lacks_roots);
    vector_deinit(&scan.stacks);
    vector_deinit(&scan.no_roots);
    return space_check_reads(space, error) &&
           (!is_too_large ||
            fail(error, "its heap has more than 4 billion blocks and pointers, which we cannot follow"));
}

void reach_deinit(struct reach *reach)
{
    table_memory_free(reach->reachabilities, reach->graph.count);
    free(reach->holders);
    graph_deinit(&reach->graph);
    block_index_deinit(&reach->index);
}
