// Turns the scan's pointers into a holder graph. Types are carried along pointers from the variables, and a
// vtable overrides them. Where there is no type, every pointer is a guess.
//
// A block is held only by the strongest kind of edge that reaches it. Static and thread-local variables come
// first, then frames' variables from the outermost on, then other memory, and last any other word of a stack
// or a register. Within each of these, a declared pointer beats a guessed one, and a pointer to the start of
// an array or a pool beats one to a part of it.
#pragma once

#include "reader/heap/holders/holder_graph.h"
#include "reader/heap/holders/native/module_names.h"
#include "reader/heap/holders/types.h"

// Fills in a graph that has at most its `ahead`. Rewrites `edges`, to which the graph then points. The caller
// frees the graph's `shape_of` and `shapes`.
void native_walk(struct holder_graph *graph, struct edges *edges, const struct types *types,
                 const struct places *places, struct module_names *names);
