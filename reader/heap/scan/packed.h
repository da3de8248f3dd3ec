// Stores four numbers in the bytes that they need, which are mostly 3 to 6 in all. A heap has too many
// pointers for a structure each.
#pragma once

#include "share/util/memory.h"

#include <endian.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// The first two suit a distance between blocks, which is either short or very long.
struct four {
    uint32_t numbers[4];
};

// Packing and unpacking may touch this many bytes, whatever the numbers need.
enum { PACKED_ROOM = 1 + sizeof(struct four) };

// Gives a difference near 0 a small number, whatever its sign.
ALWAYS_INLINE uint32_t zigzag32(uint32_t difference)
{
    return difference << 1 ^ -(difference >> 31);
}

ALWAYS_INLINE uint32_t unzigzag32(uint32_t number)
{
    return number >> 1 ^ -(number & 1);
}

// The first byte has a code of two bits for each number's length: 0, 1, 3 or 4 bytes for a distance, and 0,
// 1, 2 or 4 for the others. Unlike varints, that takes no branches.
ALWAYS_INLINE unsigned packed_length(unsigned index, unsigned code)
{
    return (index < 2 ? 0x4310U : 0x4210U) >> 4 * code & 0xf;
}

// Returns the number of bytes.
ALWAYS_INLINE size_t pack_four(uint8_t *bytes, struct four four)
{
    size_t size = 1;
    unsigned codes = 0;
#pragma GCC unroll 4
    for (unsigned i = 0; i < LENGTH(four.numbers); i++) {
        uint32_t number = four.numbers[i], stored = htole32(number);
        unsigned code = (number > 0) + (number > UINT8_MAX) + (number >> 8 * packed_length(i, 2) > 0);
        memcpy(bytes + size, &stored, sizeof stored);
        size += packed_length(i, code);
        codes |= code << 2 * i;
    }
    bytes[0] = (uint8_t)codes;
    return size;
}

ALWAYS_INLINE size_t unpack_four(const uint8_t *bytes, struct four *four)
{
    size_t size = 1;
    unsigned codes = bytes[0];
#pragma GCC unroll 4
    for (unsigned i = 0; i < LENGTH(four->numbers); i++) {
        unsigned length = packed_length(i, codes >> 2 * i & 3);
        uint32_t stored;
        memcpy(&stored, bytes + size, sizeof stored);
        four->numbers[i] = le32toh(stored) & (uint32_t)(((uint64_t)1 << 8 * length) - 1);
        size += length;
    }
    return size;
}

// A queue, first in and first out, that gives its memory back as it is read. The first number should be a
// block, since it is stored as the distance from the one before. A zeroed structure is ready for use.
struct packed_queue {
    VECTOR(uint8_t) bytes;
    size_t done, released; // of the bytes
    uint32_t last_pushed, last_taken;
};

ALWAYS_INLINE void packed_queue_push(struct packed_queue *queue, struct four four)
{
    uint32_t block = four.numbers[0];
    four.numbers[0] = zigzag32(block - queue->last_pushed);
    queue->last_pushed = block;
    vector_reserve(&queue->bytes, queue->bytes.count + PACKED_ROOM);
    queue->bytes.count += pack_four(queue->bytes.items + queue->bytes.count, four);
}

void packed_queue_release(struct packed_queue *queue);

// Returns false if the queue is empty.
ALWAYS_INLINE bool packed_queue_take(struct packed_queue *queue, struct four *four)
{
    enum { WORTH_RELEASING = 64 << 10 };
    if (queue->done == queue->bytes.count)
        return false;
    queue->done += unpack_four(queue->bytes.items + queue->done, four);
    four->numbers[0] = queue->last_taken += unzigzag32(four->numbers[0]);
    if (unlikely(queue->done - queue->released >= WORTH_RELEASING))
        packed_queue_release(queue);
    return true;
}

static inline void packed_queue_deinit(struct packed_queue *queue)
{
    free(queue->bytes.items);
    *queue = (struct packed_queue){0};
}
