#include "reader/heap/holders/scripts/postgres/contexts.h"

#include "reader/heap/modules.h"
#include "share/util/text.h"

enum { NAME_SIZE = 64, FREE_LISTS = 11, SMALLEST_CHUNK = 8 };

// MemoryContextData, followed by the start of AllocSetContext.
struct context {
    uint64_t type_and_flags, bytes, methods, parent, first_child, previous, next, name, ident, callbacks;
    uint64_t blocks, free_lists[FREE_LISTS];
};

// AllocBlockData
struct set_block {
    uint64_t context, previous, next, unused, end;
};

// Version 15 has a chunk's size and context in two words. Later ones have one word, whose lowest three or
// four bits give the type of context.
enum chunk_format { TWO_WORDS, THREE_ID_BITS, FOUR_ID_BITS, CHUNK_FORMATS };

struct state {
    const struct heap *heap; // only until the chunks have joined it
    VECTOR(uint64_t) contexts;
    size_t in_tree; // the later contexts have been deleted
    struct id_map seen; // contexts, their blocks of malloc, and free chunks, by address
    range_list owned; // blocks of malloc; the value is an index into `contexts`
    VECTOR(uint64_t) unused; // free chunks, and the rest of each block
};

static bool is_new(struct state *state, uint64_t address)
{
    uint32_t id = (uint32_t)state->seen.count;
    return id_map_intern(&state->seen, address, id) == id;
}

// Returns an empty range unless a block of malloc has the address.
static struct range malloc_block(const struct state *state, uint64_t address)
{
    const struct heap_block *blocks = state->heap->blocks;
    size_t count = count_keys_up_to(blocks, state->heap->block_count, sizeof *blocks, 0, address);
    const struct heap_block *block = count ? &blocks[count - 1] : NULL;
    return block && address - block->start < block->size
               ? (struct range){block->start, block->start + block->size}
               : (struct range){0};
}

// The context's first block shares the context's own block of malloc, so a block goes by its last byte.
static bool own(struct state *state, struct range block, size_t context)
{
    if (!block.end || !is_new(state, block.end - 1))
        return false;
    block.value = context;
    vector_push(&state->owned, block);
    return true;
}

struct chunk {
    uint64_t start, size;
    bool is_free;
};

// `block` is where the header of the set's block lies.
static bool read_chunk(struct script_heap *script, enum chunk_format format, const struct set_block *header,
                       uint64_t block, uint64_t at, struct chunk *chunk)
{
    enum { ALLOC_SET_ID = 3, VALUE_BITS = 29, OFFSET_SHIFT = 34 };
    static const uint64_t external_magic = 0xB1A8DB858EB6EFBA;
    const struct state *state = script->state;
    uint64_t word = script_word(&script->memory, at);
    if (format == TWO_WORDS) {
        *chunk = (struct chunk){at + 2 * sizeof word, word,
                                script_word(&script->memory, at + WORD_SIZE) != header->context};
        return word && word % WORD_SIZE == 0;
    }
    unsigned id_bits = format == THREE_ID_BITS ? 3 : 4;
    uint64_t value = word >> (id_bits + 1);
    *chunk = (struct chunk){at + WORD_SIZE, .is_free = id_map_find(&state->seen, at) != ID_NONE};
    if (word % (1U << id_bits) != ALLOC_SET_ID)
        return false;
    // An external chunk has the block to itself.
    if (word >> id_bits & 1) {
        chunk->size = header->unused - chunk->start;
        return value == external_magic >> (id_bits + 1);
    }
    value %= 1U << VALUE_BITS;
    chunk->size = value < FREE_LISTS ? (uint64_t)SMALLEST_CHUNK << value : 0;
    return chunk->size && word >> OFFSET_SHIFT == at - block;
}

// Adds nothing unless the chunks fill the block exactly.
static bool add_chunks(struct script_heap *script, enum chunk_format format, const struct set_block *header,
                       uint64_t block)
{
    struct state *state = script->state;
    size_t blocks = script->blocks.used.count, unused = state->unused.count;
    struct chunk chunk;
    for (uint64_t at = block + sizeof *header; at < header->unused; at = chunk.start + chunk.size) {
        if (!read_chunk(script, format, header, block, at, &chunk) || chunk.start > header->unused ||
            chunk.size > header->unused - chunk.start) {
            script->blocks.used.count = blocks;
            state->unused.count = unused;
            return false;
        }
        script_add_block(&script->blocks, chunk.start, chunk.size);
        if (chunk.is_free)
            vector_push(&state->unused, chunk.start);
    }
    return true;
}

// A block stays whole if its chunks make no sense, as in a build with assertions or in mid-change.
static void split_block(struct script_heap *script, const struct set_block *header, uint64_t block,
                        struct range whole)
{
    struct state *state = script->state;
    if (header->unused < block + sizeof *header || header->unused > header->end || header->end > whole.end)
        return;
    for (enum chunk_format format = 0; format < CHUNK_FORMATS; format++) {
        if (!add_chunks(script, format, header, block))
            continue;
        ranges_add(&script->blocks.memory, whole.start, whole.end);
        script_add_block(&script->blocks, whole.start, block - whole.start);
        script_add_block(&script->blocks, header->unused, header->end - header->unused);
        if (header->unused < header->end)
            vector_push(&state->unused, header->unused);
        return;
    }
}

static void add_alloc_set(struct script_heap *script, const struct context *context, size_t index)
{
    struct state *state = script->state;
    struct script_memory *memory = &script->memory;
    // From version 16 on, only these lists tell a free chunk. The link is the first word after its header.
    for (size_t i = 0; i < FREE_LISTS; i++) {
        uint64_t chunk = context->free_lists[i];
        while (chunk && is_new(state, chunk))
            chunk = script_word(memory, chunk + WORD_SIZE);
    }
    struct set_block header;
    for (uint64_t block = context->blocks; block; block = header.next) {
        struct range whole = malloc_block(state, block);
        if (!script_read(memory, block, &header, sizeof header) ||
            header.context != state->contexts.items[index] || !own(state, whole, index)) {
            script_damage(memory, "a memory context's list of blocks is broken");
            return;
        }
        split_block(script, &header, block, whole);
    }
}

// Generation, slab and bump contexts keep their blocks in rings, whose heads differ between versions.
static void add_rings(struct script_heap *script, size_t index)
{
    enum { LARGEST_CONTEXT = 256 };
    struct state *state = script->state;
    struct script_memory *memory = &script->memory;
    uint64_t context = state->contexts.items[index];
    struct range first = malloc_block(state, context);
    for (uint64_t head = context + offsetof(struct context, blocks);
         head < MINIMUM(first.end, context + LARGEST_CONTEXT); head += WORD_SIZE) {
        // A node has the previous one, and then the next.
        for (uint64_t at = head, next;
             (next = script_word(memory, at + WORD_SIZE)) != head && script_word(memory, next) == at;
             at = next) {
            struct range block = malloc_block(state, next);
            if (block.start != context)
                own(state, block, index);
        }
    }
}

static void add_context(struct script_heap *script, size_t index)
{
    struct state *state = script->state;
    struct script_memory *memory = &script->memory;
    uint64_t address = state->contexts.items[index];
    struct context context;
    script_read(memory, address, &context, sizeof context);
    if (script_word(memory, context.blocks) == address)
        add_alloc_set(script, &context, index);
    else
        add_rings(script, index);
    own(state, malloc_block(state, address), index);
    for (uint64_t child = context.first_child; child;
         child = script_word(memory, child + offsetof(struct context, next))) {
        if (script_word(memory, child + offsetof(struct context, parent)) != address ||
            malloc_block(state, child).start != child || !is_new(state, child)) {
            script_damage(memory, "the tree of its memory contexts is broken");
            return;
        }
        vector_push(&state->contexts, child);
    }
}

// Deleted contexts of the two usual sizes are kept for reuse, with all their stale pointers.
static void add_deleted_contexts(struct script_heap *script)
{
    enum { SMALL = 1 << 10, DEFAULT = 8 << 10, ROUNDING = 16 };
    struct state *state = script->state;
    struct context top, context;
    script_read(&script->memory, state->contexts.items[0], &top, sizeof top);
    for (size_t i = 0; i < state->heap->block_count; i++) {
        struct heap_block block = state->heap->blocks[i];
        uint64_t size = block.size - block.size % ROUNDING;
        if ((size == SMALL || size == DEFAULT) &&
            id_map_find(&state->seen, block.start + block.size - 1) == ID_NONE &&
            script_read(&script->memory, block.start, &context, sizeof context) &&
            context.methods == top.methods && !context.parent && context.blocks - block.start < size &&
            script_word(&script->memory, context.blocks) == block.start) {
            vector_push(&state->contexts, block.start);
            add_alloc_set(script, &context, state->contexts.count - 1);
        }
    }
}

// A context's `ident` may be the program's data, such as a query, but its name is a literal.
static bool read_name(struct script_heap *script, uint64_t context, char name[NAME_SIZE])
{
    return script_literal(&script->memory,
                          script_word(&script->memory, context + offsetof(struct context, name)), name,
                          NAME_SIZE);
}

static bool find(struct script_heap *script, const struct heap *heap)
{
    static const char symbol[] = "TopMemoryContext";
    struct state *state = script->state;
    struct space *space = script->memory.space;
    const struct region *module = script_next_module(space, NULL, symbol);
    uint64_t top = module ? script_word(&script->memory, module_symbol(space, module, symbol)) : 0;
    char name[NAME_SIZE];
    state->heap = heap;
    if (!top || malloc_block(state, top).start != top || !read_name(script, top, name) ||
        !text_equal(name, symbol))
        return false;
    is_new(state, top);
    vector_push(&state->contexts, top);
    for (size_t i = 0; i < state->contexts.count; i++)
        add_context(script, i);
    state->in_tree = state->contexts.count;
    add_deleted_contexts(script);
    return true;
}

// Stale pointers to such a block hold nothing, and neither do its own.
static void add_overhead(struct script_graph *graph, uint64_t address, uint32_t label)
{
    uint32_t block = script_block(graph, address);
    if (script_claim(graph, block, 0))
        script_hold(graph, SCRIPT_ROOT, block, label, HOLD_STRONG);
}

static void walk(struct script_heap *script)
{
    struct state *state = script->state;
    struct script_graph *graph = script->graph;
    uint32_t unused = script_label(graph, NO_STEPS, "[unused]"),
             header = script_label(graph, NO_STEPS, "[header]"),
             whole = script_label(graph, NO_STEPS, "[blocks]");
    vector_for_each(address, &state->unused)
        add_overhead(graph, *address, unused);
    vector_for_each(block, &state->owned) {
        uint64_t context = state->contexts.items[block->value];
        char name[NAME_SIZE];
        AUTO_FREE char *step =
            must_asprintf("memory context %s", block->value >= state->in_tree     ? "[deleted]"
                                               : read_name(script, context, name) ? name
                                                                                  : "[unnamed]");
        script_add_pool(graph, block->start, block->end, step);
        // The pointers to a block that is whole are many, and none of them holds more than a chunk.
        if (!ranges_contain(&script->blocks.memory, block->start))
            script_hold(graph, SCRIPT_ROOT, script_block(graph, block->start), whole, HOLD_INDIRECT);
        else if (block->start == context)
            add_overhead(graph, context, header);
    }
}

static void deinit(struct script_heap *script)
{
    struct state *state = script->state;
    vector_deinit(&state->contexts);
    id_map_deinit(&state->seen);
    vector_deinit(&state->owned);
    vector_deinit(&state->unused);
}

const struct script_runtime postgres_runtime = {"PostgreSQL", "[no variable]", sizeof(struct state), find,
                                                walk,         deinit};
