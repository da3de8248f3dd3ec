// Describes an allocator's less common functions to the tracking library. Each union is the datum of a hook
// that takes a struct call.
#pragma once

#include <stdint.h>

enum allocator_trait {
    THROUGH_FIRST =
        1 << 0, // the first argument points to the block's address, and the result is 0 or an error
    IN_PLACE = 1 << 1, // it fails if the block would have to move
    FREES_ON_FAILURE = 1 << 2,
    MAY_THROW = 1 << 3, // or may run a new-handler, or get its block from another hooked function
    INTERNAL = 1 << 4, // what it allocates and frees is the allocator's own bookkeeping
    MAKES_STRING = 1 << 5, // the block's size is that of the string in it
    MAKES_16_BIT_STRING = 1 << 6,
};

// For HOOK_ALLOCATOR.
union allocator_hook {
    struct {
        // These are positions of arguments, counted from 1. A 0 means that the function has no such argument.
        uint64_t block_at : 3, count_at : 3, size_at : 3;
        uint64_t offset_at : 3; // the offset in the block that is to be aligned
        uint64_t buffer_at : 3; // unless this argument is NULL, the function allocates nothing
        uint64_t traits : 7;
    };
    uint64_t datum;
};

// For HOOK_MALLCTL.
union mallctl_hook {
    struct {
        uint64_t name_to_mib : 48; // the address of mallctlnametomib, or 0
        uint64_t is_by_mib : 1;
    };
    uint64_t datum;
};

enum { HEAP_VISITOR_ALIGNMENT = 8 };

// For HOOK_HEAP_DESTROY.
union heap_destroy_hook {
    struct {
        uint64_t visit_blocks : 47; // the address of mi_heap_visit_blocks, or 0
        // For mi_subproc_destroy, the distance from there to mi_subproc_visit_heaps, in units of
        // HEAP_VISITOR_ALIGNMENT. Otherwise 0.
        int64_t to_visit_heaps : 17;
    };
    uint64_t datum;
};
