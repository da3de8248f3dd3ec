// Joins the heaps of a program's interpreters to its still heap. A zeroed structure has none.
#pragma once

#include "reader/heap/holders/scripts/runtime.h"
#include "reader/heap/scan/reach.h"

enum { MOST_SCRIPT_HEAPS = 8 };

struct scripts {
    struct script_heap heaps[MOST_SCRIPT_HEAPS];
    size_t count;
    struct script_graph graph;
};

// This comes after allocators_walk(), and adds the blocks of the interpreters' own allocators to the heap.
void scripts_find(struct scripts *scripts, struct heap *heap, struct space *space);

// This comes after the scan, and still reads the program's memory. It names the objects in `types`, and adds
// a note to the space where the answer is partial. `reach` and `types` must outlive the scripts' use.
// `root` is the program's root folder, or -1.
void scripts_walk(struct scripts *scripts, struct reach *reach, struct types *types, int root);

// Decides what a scan with `is_partial` has left undecided. What an interpreter manages is never lost: its
// collector finds it by means that the scan cannot follow.
void scripts_decide(const struct scripts *scripts, struct reach *reach, bool finds_lost);

void scripts_deinit(struct scripts *scripts);
