// Turns the scan's pointers into a holder graph. Types are carried along pointers from the variables, and a
// vtable overrides them. Where there is no type, every pointer is a guess.
//
// A block is held only by the strongest kind of edge that reaches it. Static and thread-local variables come
// first, then frames' variables from the outermost on, then other memory, and last any other word of a stack
// or a register. Within each of these, a declared pointer beats a guessed one, and a pointer to the start of
// an array or a pool beats one to a part of it.
#pragma once

#include "reader/heap/holders/groups.h"
#include "reader/heap/holders/holder_graph.h"
#include "reader/heap/holders/native/module_names.h"
#include "reader/heap/holders/scripts/script_graph.h"
#include "reader/heap/scan/graph.h"

// Fills in a zeroed graph, and then drops the edges that it was made from. `scripts` may be NULL.
void native_walk(struct holder_graph *graph, struct graph *scanned, struct script_graph *scripts,
                 const struct groups *groups, const struct types *types, const struct places *places,
                 struct module_names *names);
