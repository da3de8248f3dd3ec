// The table of operations by which an interpreter's heap joins a still heap, and all that those operations
// may use. Nothing that they read is trusted, so each of their loops must read or spend something.
#pragma once

#include "reader/heap/holders/scripts/script_blocks.h"
#include "reader/heap/holders/scripts/script_files.h"
#include "reader/heap/holders/scripts/script_graph.h"

// The step for the table in which an interpreter looks up its strings. It holds none of them.
#define INTERNED_STRINGS_LABEL "[table of interned strings]"

// One runtime's view of a space.
struct script_heap {
    const struct script_runtime *runtime;
    void *state; // the runtime's own; it is zeroed at first
    struct script_memory memory;
    struct script_blocks blocks;
    struct script_names names;
    struct script_files files; // only during `walk`
    struct script_graph *graph; // NULL until `walk`
};

struct script_runtime {
    const char *name; // as in "Python"
    const char *unheld; // the root of its objects that nothing is seen to hold, such as "[Lua garbage]"
    size_t state_size;
    // Finds the runtime, and adds the memory of its own allocator to `blocks`. Returns false if it is not in
    // the space, or is of an unknown version, which deserves a space_note(). `heap` has malloc's blocks. This
    // runs for every program, so it must be quick to say no.
    bool (*find)(struct script_heap *script, const struct heap *heap);
    // Adds the names in the loaded code to `names`, and then describes the objects in `graph`.
    void (*walk)(struct script_heap *script);
    // Frees what the state points to, even after `find` has failed. May be NULL.
    void (*deinit)(struct script_heap *script);
};
