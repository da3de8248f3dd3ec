// The result of a snapshot: the heap's blocks, with the reachability and type of each, summed by group.
#pragma once

#include "reader/heap/heap.h"
#include "reader/heap/holders/holders.h"
#include "reader/heap/scan/reach.h"

struct heap_profile {
    struct space *space;
    struct heap heap;
    struct reach reach;
    struct types types;
    struct holders holders;
    struct groups groups;
    uint64_t other_bytes; // written, private and anonymous, but no part of the heap
    bool is_partial, finds_lost, is_recorded;
};

// The first walks the heap, and the second follows its pointers. Both add to the space's notes. Call
// heap_profile_deinit() even after a failure. Files are looked for below `root`, which may be -1.
bool heap_profile_init(struct heap_profile *profile, struct space *space, struct error *error);
bool heap_profile_scan(struct heap_profile *profile, bool wants_chains, int root, struct error *error);
// Takes the place of heap_profile_init() at the end of a recording. The recorded blocks, in any order, stand
// in where the heap cannot be walked.
bool heap_profile_init_recorded(struct heap_profile *profile, struct space *space, const block_list *recorded,
                                struct error *error);
// After the scan, this frees the blocks and their index, for a caller that needs no addresses.
void heap_profile_drop_addresses(struct heap_profile *profile);
// This comes third, and no longer reads the program's memory.
void heap_profile_find_holders(struct heap_profile *profile);
void heap_profile_deinit(struct heap_profile *profile);
