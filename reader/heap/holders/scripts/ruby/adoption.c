#include "reader/heap/holders/scripts/ruby/adoption.h"

#include "reader/heap/modules.h"

enum { FLAG_FROZEN = 1 << 11 };

// What is known of a block before the adoptions.
enum standing { STANDING_UNKNOWN, STANDING_FOREIGN, STANDING_OF_VM };

void ruby_adopt_part(struct ruby *ruby, uint32_t owner, uint64_t address, uint8_t depth,
                     uint8_t holding_depth)
{
    uint32_t block = script_block(ruby->graph, address);
    if (block != ID_NONE && !script_is_claimed(ruby->graph, block))
        ruby_adopt(ruby, block, depth, holding_depth);
    ruby_own(ruby, owner, address);
}

struct edge_cursor ruby_guesses(struct ruby *ruby, uint32_t block)
{
    struct edge_cursor guesses = script_guesses(ruby->graph, block);
    return script_spend(ruby->memory, 1 + edges_size(guesses)) ? guesses : (struct edge_cursor){0};
}

static void mark_foreign(struct ruby *ruby, uint8_t *standings, uint32_t block)
{
    if (!standings[block] && !script_is_claimed(ruby->graph, block)) {
        standings[block] = STANDING_FOREIGN;
        vector_push(&ruby->foreign, block);
    }
}

// The unused end of a buffer has stale pointers, by which it must not take a block from a library.
static void find_foreign_blocks(struct ruby *ruby, uint8_t *standings)
{
    struct space *space = ruby->memory->space;
    for_each_edge(guess, ruby_guesses(ruby, script_block(ruby->graph, ruby->vm)))
        standings[guess->target] = STANDING_OF_VM;
    const struct region *region = NULL;
    uint64_t end_of_module = 0;
    vector_for_each(root, &ruby->graph->guesses->roots) {
        if (root->kind != ROOT_MEMORY || root->target_offset || ruby_module_has(ruby, root->where))
            continue;
        if (!region || root->where < region->start || root->where >= region->end) {
            region = space_region(space, root->where);
            end_of_module = region ? module_end(space, region->start) : 0;
        }
        if (root->where < end_of_module)
            mark_foreign(ruby, standings, root->target);
    }
    while (ruby->foreign.count) {
        for_each_edge(guess, ruby_guesses(ruby, ruby->foreign.items[--ruby->foreign.count])) {
            if (!guess->target_offset)
                mark_foreign(ruby, standings, guess->target);
        }
    }
}

static void follow_to_object(struct ruby *ruby, struct ruby_adoption from, uint64_t object)
{
    uint64_t flags = ruby_word(ruby, object), type = flags & INTERNAL_TYPE_MASK;
    bool is_cache =
        type == INTERNAL_CALL_CACHE || type == INTERNAL_CALL_INFO || type == INTERNAL_METHOD_ENTRY;
    if (from.holding_depth) {
        // The buffers of code have literals, which are frozen. Any other object there may be a stale word's.
        bool is_likely = !from.is_adopted || flags & FLAG_FROZEN || (flags & T_MASK) == T_IMEMO;
        ruby_hold(ruby, from.block, object, NO_STEPS, is_likely && !is_cache ? HOLD_INDIRECT : HOLD_LAST);
    } else if (is_cache || type == INTERNAL_PARSER_DATA || type == INTERNAL_NESTING) {
        ruby_hold(ruby, from.block, object, NO_STEPS, HOLD_LAST);
    }
}

static void follow(struct ruby *ruby, const uint8_t *standings, struct ruby_adoption from,
                   const struct edge *guess)
{
    struct script_graph *graph = ruby->graph;
    const struct heap_block *blocks = graph->index->blocks, *target = &blocks[guess->target];
    if (ruby_is_slot(ruby, target->start) && !guess->target_offset)
        follow_to_object(ruby, from, target->start);
    if (script_is_claimed(graph, guess->target))
        return;
    // The links of a list are all of one size, and count as one level.
    bool is_link = !from.holding_depth && target->size == blocks[from.block].size;
    if (guess->target_offset || graph->types->of_block[guess->target] ||
        standings[guess->target] == STANDING_FOREIGN || (!from.depth && !is_link)) {
        script_hold(graph, from.block, guess->target, NO_STEPS, HOLD_LAST);
        return;
    }
    script_part(graph, from.block, target->start);
    vector_push(&ruby->adoptions,
                (struct ruby_adoption){guess->target, from.depth - !is_link,
                                       from.holding_depth - (from.holding_depth > 0), true});
}

// The search is breadth first over all owners, so that the nearest one wins.
void ruby_finish_adoptions(struct ruby *ruby)
{
    AUTO_FREE uint8_t *standings = must_calloc((size_t)ruby->graph->index->count + 1, 1);
    find_foreign_blocks(ruby, standings);
    for (size_t done = 0; done < ruby->adoptions.count; done++) {
        struct ruby_adoption from = ruby->adoptions.items[done];
        for_each_edge(guess, ruby_guesses(ruby, from.block))
            follow(ruby, standings, from, guess);
    }
    vector_deinit(&ruby->adoptions);
    vector_deinit(&ruby->foreign);
}
