// The objects that a walk has yet to read. They come out in rounds, each in order of address, so that a round
// reads each page of the program only once.
#pragma once

#include "reader/heap/block_index.h"
#include "reader/heap/scan/packed.h"

struct script_object {
    uint64_t address;
    uint32_t block, kind; // the kind means whatever the runtime likes
};

// Objects wait packed, in parts by their blocks, and only one part at a time is unpacked and sorted.
struct object_part {
    struct packed_queue objects;
    uint32_t now, later; // how many are due in this round, and in the next
};

// A zeroed structure is ready for use, and so is one that has been deinitialised.
struct object_queue {
    VECTOR(struct object_part) parts;
    VECTOR(uint64_t) now, later; // the parts that are due
    VECTOR(struct script_object) sorted; // the last one comes first
};

void object_queue_push(struct object_queue *queue, const struct block_index *index,
                       struct script_object object);
// Returns false if the queue is empty.
bool object_queue_take(struct object_queue *queue, const struct block_index *index,
                       struct script_object *object);
void object_queue_deinit(struct object_queue *queue);
