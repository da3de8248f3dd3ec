// What the runtimes say of their objects: each one's type, and its labelled edges, which replace those that
// the scan has guessed. A node is a block, by its id. Every function ignores ID_NONE.
#pragma once

#include "reader/heap/holders/scripts/object_queue.h"
#include "reader/heap/holders/scripts/script_memory.h"
#include "reader/heap/holders/scripts/script_names.h"
#include "reader/heap/holders/types.h"
#include "reader/heap/scan/graph.h"

// The source of an edge from a root, whose label then starts the path.
enum { SCRIPT_ROOT = ID_NONE - 1 };

// A path is as weak as its weakest edge, and a block is held only by the strongest paths to it. A weak
// reference or a collector's list needs no edge at all.
enum hold {
    HOLD_STRONG, // a global, a member, an element
    HOLD_LOCAL, // a frame's variable
    HOLD_INDIRECT, // to what is better named otherwise, as from an object to its class; it still beats native
                   // roots
    HOLD_OWNED, // to the start of a native block: as strong as a declared pointer in a native variable
    HOLD_GUESS, // as strong as a guessed pointer in a native variable
    HOLD_LAST, // holds only what nothing else does, as a table of interned strings or a free list
};

struct script_edge {
    uint32_t from, target;
    uint32_t label; // in `steps`
    enum hold hold;
};

// The flags of a block.
enum { SCRIPT_CLAIMED = 1, SCRIPT_QUEUED = 2, SCRIPT_HELD = 4, SCRIPT_RUNTIME_SHIFT = 4 };

struct script_graph {
    const struct block_index *index; // of all blocks, malloc's too
    struct graph *guesses;
    struct types *types;
    struct script_memory *memory; // of the runtime that is walking
    uint8_t runtime; // that one's number, from 1, shifted by SCRIPT_RUNTIME_SHIFT
    uint8_t *flags; // by block; NULL if the program has no script heap
    uint32_t first_type; // the types from here on are the scripts'
    struct steps steps;
    uint32_t elements; // the label `[*]`
    // An edge's weakness is its hold. Those from blocks wait in `found` until script_graph_finish().
    struct packed_queue found;
    struct edge_lists edges, roots; // the second has one list
    struct script_edge last_found;
    uint64_t edge_count;
    uint32_t *labels; // gives each label its id among the holders' steps
    range_list pools; // of the blocks' ids; the value is a name in `steps`
    range_list last_roots; // native roots in these ranges count as HOLD_LAST
    uint32_t unheld[1 << (8 - SCRIPT_RUNTIME_SHIFT)]; // each runtime's label for what nothing holds
    struct object_queue queue;
};

// Returns the block that has the address, or ID_NONE.
static inline uint32_t script_block(const struct script_graph *graph, uint64_t address)
{
    return block_index_find(graph->index, address);
}

// Returns how many bytes of its block lie from the address on, or 0. It bounds the length of an array.
uint64_t script_room(const struct script_graph *graph, uint64_t address);

// Appends a step to a label, which is NO_STEPS at first. The text must not be the program's data.
static inline uint32_t script_label(struct script_graph *graph, uint32_t label, const char *text)
{
    return steps_add_text(&graph->steps, label, text);
}

// Appends the key if it is a name in the loaded code, and else `[*]`.
uint32_t script_key(struct script_graph *graph, const struct script_names *names, uint32_t label,
                    const char *text, size_t length);

// Returns a type's id. The name must not be the program's data.
static inline uint32_t script_type(struct script_graph *graph, const char *name)
{
    return string_pool_add(&graph->types->names, name, SIZE_MAX);
}

static inline bool script_is_claimed(const struct script_graph *graph, uint32_t block)
{
    return graph && graph->flags && block != ID_NONE && graph->flags[block] & SCRIPT_CLAIMED;
}

// Gives a block its type, and drops the edges that the scan has guessed for it. A block of malloc can still
// be called lost, until an edge leads to it: give garbage one from SCRIPT_ROOT, with HOLD_LAST. Returns false
// if it has been claimed before.
bool script_claim(struct script_graph *graph, uint32_t block, uint32_t type);

// Adds an edge from a claimed block or from SCRIPT_ROOT. A target that is never claimed is a native block,
// whose own pointers are guessed. Lists and trees fold where a label and a type come again along a path.
void script_hold(struct script_graph *graph, uint32_t from, uint32_t target, uint32_t label, enum hold hold);

// Claims the block at the address as a part of `owner`, such as a table's array: it gets the owner's type and
// path. Returns how many bytes lie from the address on, as script_room() does.
uint64_t script_part(struct script_graph *graph, uint32_t owner, uint64_t address);

// Returns the edges that the scan has guessed for a block.
static inline struct edge_cursor script_guesses(const struct script_graph *graph, uint32_t block)
{
    return block < graph->guesses->count ? graph_pointers(graph->guesses, block) : (struct edge_cursor){0};
}

// Keeps the edges that the scan has guessed for the words between two addresses of a claimed block.
void script_keep_guesses(struct script_graph *graph, uint32_t block, uint64_t start, uint64_t end,
                         uint32_t label);

// Makes the native roots in a range, such as the interpreter's caches and list heads, count as HOLD_LAST.
static inline void script_weaken_roots(struct script_graph *graph, uint64_t start, uint64_t end)
{
    ranges_add(&graph->last_roots, start, end);
}

// Puts a step before the path of each block in the range. Ranges must not overlap.
void script_add_pool(struct script_graph *graph, uint64_t start, uint64_t end, const char *name);

// A runtime that walks from its roots may use this queue, which takes each block once and returns them
// mostly by address. script_queue() returns the block.
uint32_t script_queue(struct script_graph *graph, uint64_t address, uint32_t kind);
bool script_next(struct script_graph *graph, struct script_object *object);

// The rest is not for the runtimes.

void script_graph_init(struct script_graph *graph, const struct block_index *index, struct graph *guesses,
                       struct types *types);
void script_graph_deinit(struct script_graph *graph);

// Fills in `edges` and `labels`, and drops the guesses for the claimed blocks.
void script_graph_finish(struct script_graph *graph, struct graph *guesses, struct steps *steps);
void script_graph_drop_edges(struct script_graph *graph);
