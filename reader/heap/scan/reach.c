#include "reader/heap/scan/reach.h"

#include "reader/heap/malloc/chunks.h"
#include "reader/heap/scan/graph.h"
#include "reader/heap/scan/stacks.h"

#include <sys/syscall.h>

struct scan {
    struct space *space;
    const struct block_index *index;
    struct graph graph;
    span_list stacks, no_roots;
    uint32_t block; // the first that does not end before the place being read
    // The words of a piece that may be pointers.
    uint64_t values[PIECE_WORDS];
    uint32_t places[PIECE_WORDS], targets[PIECE_WORDS];
};

static void take_pointer(struct scan *scan, uint64_t place, uint32_t target)
{
    const struct heap_block *blocks = scan->index->blocks;
    uint32_t block = scan->block, count = scan->index->count;
    while (block < count && blocks[block].start + blocks[block].size <= place)
        block++;
    scan->block = block;
    if (block < count && blocks[block].start <= place)
        graph_add_pointer(&scan->graph, block, target);
    else if (!spans_contain(&scan->no_roots, place))
        graph_add_root(&scan->graph, target, spans_contain(&scan->stacks, place) ? ROOT_STACK : ROOT_MEMORY,
                       place);
}

static void scan_piece(struct scan *scan, const struct piece *piece)
{
    uint64_t start = scan->index->start, range = scan->index->end - start;
    const uint64_t *words = piece->words;
    size_t count = 0;
    for (uint32_t i = 0, size = (uint32_t)((piece->end - piece->start) / WORD_SIZE); i < size; i++) {
        scan->places[count] = i;
        count += words[i] - start < range;
    }
    for (size_t i = 0; i < count; i++)
        scan->values[i] = words[scan->places[i]];
    block_index_find_all(scan->index, scan->values, count, scan->targets);
    for (size_t i = 0; i < count; i++) {
        if (scan->targets[i] != ID_NONE)
            take_pointer(scan, piece->start + (uint64_t)scan->places[i] * WORD_SIZE, scan->targets[i]);
    }
}

static void add_root(struct scan *scan, uint64_t value, enum root_kind kind, uint64_t where)
{
    uint32_t target = block_index_find(scan->index, value);
    if (target != ID_NONE)
        graph_add_root(&scan->graph, target, kind, where);
}

static bool may_be_in_allocator(const struct thread_registers *thread)
{
    int64_t call = thread->syscall;
    return call < 0 || call == SYS_futex || call == SYS_brk || call == SYS_mmap || call == SYS_munmap ||
           call == SYS_mremap || call == SYS_mprotect || call == SYS_madvise;
}

static uint32_t block_of_chunk(const struct scan *scan, uint64_t chunk)
{
    uint32_t block = block_index_find(scan->index, chunk + CHUNK_HEADER);
    return block != ID_NONE && scan->index->blocks[block].start == chunk + CHUNK_HEADER ? block : ID_NONE;
}

static uint32_t next_in_fastbin(const struct scan *scan, uint32_t block)
{
    const struct heap_block *blocks = scan->index->blocks;
    uint64_t word = space_word(scan->space, blocks[block].start);
    uint32_t next = block_of_chunk(scan, chunk_unmix(word, blocks[block].start));
    next = next == ID_NONE ? block_of_chunk(scan, word) : next;
    return next != ID_NONE && blocks[next].size == blocks[block].size ? next : ID_NONE;
}

// Inside malloc and free, a thread may know a block only by its chunk's header. It may also have taken
// a whole fastbin from its arena, whose chunks then look used.
static void add_chunk_root(struct scan *scan, uint64_t value, enum root_kind kind, uint64_t where)
{
    uint32_t seen = ID_NONE;
    uint64_t steps = 0;
    for (uint32_t block = block_of_chunk(scan, value); block != ID_NONE && block != seen;
         block = next_in_fastbin(scan, block)) {
        graph_add_root(&scan->graph, block, kind, where);
        // Renewed at each power of two, which finds any ring.
        steps++;
        seen = steps & (steps - 1) ? seen : block;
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
        add_chunk_root(scan, thread->words[i], ROOT_REGISTER, thread->tid);
    for (uint64_t at = thread->sp; at - thread->sp < ALLOCATOR_FRAMES_SIZE; at += WORD_SIZE)
        add_chunk_root(scan, space_word(scan->space, at), ROOT_STACK, at);
}

static void scan_everything(struct scan *scan, const struct reach_query *query)
{
    struct space *space = scan->space;
    stacks_find(space, &scan->stacks, &scan->no_roots);
    vector_for_each(span, query->no_roots)
        spans_add(&scan->no_roots, span->start, span->end);
    vector_for_each(span, &space->own)
        spans_add(&scan->no_roots, span->start, span->end);
    spans_settle(&scan->stacks);
    spans_settle(&scan->no_roots);

    const struct piece *piece;
    for (uint64_t at = 0; (piece = space_next_piece(space, at, SPACE_END)); at = piece->end) {
        scan_piece(scan, piece);
        if (query->on_piece)
            query->on_piece(query->context, piece);
    }
    for (uint32_t block = 0; block < query->count; block++) {
        if (query->blocks[block].is_root)
            graph_add_root(&scan->graph, block, ROOT_MEMORY, query->blocks[block].start);
    }
    vector_for_each(word, &space->kernel_words)
        add_root(scan, *word, ROOT_KERNEL, 0);
    vector_for_each(thread, &space->threads)
        scan_thread(scan, thread);
}

bool reach_init(struct reach *reach, struct space *space, const struct reach_query *query,
                struct error *error)
{
    *reach = (struct reach){.fates = table_memory_new(query->count)};
    reach->holders = query->wants_holders ? must_calloc(query->count, sizeof *reach->holders) : NULL;
    block_index_init(&reach->index, query->blocks, query->count);
    AUTO_FREE struct scan *scan = must_calloc(1, sizeof *scan);
    scan->space = space;
    scan->index = &reach->index;
    graph_init(&scan->graph, query->count, reach->fates, reach->holders);
    scan_everything(scan, query);
    bool is_too_large = scan->graph.is_too_large;
    if (!space->failure && !is_too_large)
        graph_decide(&scan->graph, !query->is_partial && !space->lacks_roots);
    graph_deinit(&scan->graph);
    vector_deinit(&scan->stacks);
    vector_deinit(&scan->no_roots);
    return space_check_reads(space, error) &&
           (!is_too_large ||
            fail(error, "its heap has more than 4 billion pointers, which we cannot follow"));
}

void reach_deinit(struct reach *reach)
{
    table_memory_free(reach->fates, reach->index.count);
    free(reach->holders);
    block_index_deinit(&reach->index);
}
