// All that a snapshot finds out: the heap's blocks, with the fate and type of each, summed by group.
#pragma once

#include "reader/heap/holders/types.h"
#include "reader/heap/malloc/heap.h"
#include "reader/heap/scan/reach.h"

enum { MOST_GROUP_FRAMES = 4 };

// Blocks of one fate, type and size.
struct group {
    enum fate fate;
    uint32_t type;
    uint64_t size, count;
};

struct census {
    struct space *space;
    struct heap heap;
    struct reach reach;
    struct types types;
    VECTOR(struct group) groups;
    struct id_map group_ids;
    uint64_t other_bytes; // written, private and anonymous, but no part of the heap
    bool is_partial, finds_lost;
};

// Walks the heap. Both steps add to the space's notes. deinit must follow either way.
bool census_init(struct census *census, struct space *space, struct error *error);
bool census_scan(struct census *census, bool wants_holders, struct error *error);
void census_deinit(struct census *census);

uint32_t census_group_of(const struct census *census, uint32_t block);

// A group's stack in the trace, outermost first. It refers to itself and to the census.
struct group_frames {
    size_t count;
    const char *names[MOST_GROUP_FRAMES];
    char size[32];
};

void census_frames(const struct census *census, const struct group *group, struct group_frames *frames);
