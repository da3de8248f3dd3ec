// All that a snapshot finds out: the heap's blocks, with the fate and type of each, summed by group.
#pragma once

#include "reader/heapwalk/heap.h"
#include "reader/heapwalk/reach.h"
#include "reader/heapwalk/types.h"

enum { MOST_GROUP_FRAMES = 4 };

// Blocks of one fate, type and size.
struct group {
    enum fate fate;
    uint32_t type;
    uint64_t size, count;
};

struct survey {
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
bool survey_init(struct survey *survey, struct space *space, struct error *error);
bool survey_scan(struct survey *survey, bool wants_holders, struct error *error);
void survey_deinit(struct survey *survey);

uint32_t survey_group_of(const struct survey *survey, uint32_t block);

// A group's stack in the trace, outermost first. It refers to itself and to the survey.
struct group_frames {
    size_t count;
    const char *names[MOST_GROUP_FRAMES];
    char size[32];
};

void survey_frames(const struct survey *survey, const struct group *group, struct group_frames *frames);
