// The wire format: how events get from the tracking library to the reader.
//
// Each thread appends records to a stream of packets. The newest packets lie in a ring in memory
// that the reader maps too; full ones are written to the named pipe in batches, after which their
// place is reused. A packet states its stream and position, so the reader may take it from either
// place and skips what it has seen. Both ends come from one build: this format is not a promise.
#pragma once

#include "machine.h"
#include "share/protocol/sources.h"
#include "share/util/build_id.h"

#include <stdatomic.h>
#include <stddef.h>
#include <time.h>

enum {
    // PIPE_BUF. Linux fills a pipe by pages, so a write of many packets is cut only between them.
    WIRE_PACKET_SIZE = 4096,
    WIRE_PACKET_WORDS = WIRE_PACKET_SIZE / 8 - 2,
    WIRE_RING_PACKETS = 23,
    WIRE_MAX_STREAMS = 16384,
    WIRE_PIPE_SIZE = 1 << 20,
};

struct wire_packet {
    // One word, so that the reader sees all of it change at once. Stored with release after the
    // records that it counts, and before the records of a new sequence number overwrite the old.
    _Atomic uint64_t state;
    uint64_t stream;
    uint64_t words[WIRE_PACKET_WORDS];
};

// The state is sequence << 16 | WIRE_SEALED | words used.
enum { WIRE_SEALED = 1 << 15, WIRE_SEQUENCE_SHIFT = 16 };

static inline uint32_t wire_words_used(uint64_t state)
{
    return state & (WIRE_SEALED - 1);
}

struct wire_ring {
    struct wire_packet packets[WIRE_RING_PACKETS];
};

enum wire_clock { WIRE_CLOCK_COUNTER, WIRE_CLOCK_MONOTONIC };

// Why the library stopped by itself.
enum wire_failure {
    WIRE_NO_FAILURE,
    WIRE_READER_STALLED,
    WIRE_OUT_OF_RESOURCES,
    // By the program's sandbox.
    WIRE_ALL_FORBIDDEN,
    WIRE_MAPPING_FORBIDDEN,
    WIRE_PROBING_FORBIDDEN,
    WIRE_CLOCK_FORBIDDEN,
    // The program needed the room under one of its limits.
    WIRE_NEAR_ADDRESS_LIMIT,
    WIRE_NEAR_DATA_LIMIT,
    WIRE_NEAR_LOCK_LIMIT,
    WIRE_FAILURE_COUNT,
};

struct wire_header {
    // Written by the reader.
    _Atomic uint64_t heartbeat;
    _Atomic uint32_t finished;

    // Written by memattach, as the program nears its limits.
    _Atomic uint32_t crowded_fd_limit; // few descriptors are free below it, so ours is to be closed if there
    _Atomic uint32_t wants_memory; // the library is to free its session as soon as the recording is over

    // Written by the library.
    _Alignas(64) _Atomic uint32_t stream_count;
    _Atomic uint32_t pipe_lost;
    _Atomic uint32_t failure; // release; events are complete up to failed_at
    _Atomic uint64_t failed_at;
    _Atomic uint64_t lost_events;
    // Where the library's private memory is: its session, and a recorder for each stream.
    uint64_t session_start, session_size, recorder_size;
    uint64_t recorders[WIRE_MAX_STREAMS];

    // Written by the reader, with release: it has every packet of the stream below this sequence.
    _Alignas(WIRE_PACKET_SIZE) _Atomic uint64_t collected[WIRE_MAX_STREAMS];
};

// The shared file. It is sparse, and the library maps only the rings that it uses.
struct wire_memory {
    struct wire_header header;
    struct wire_ring rings[WIRE_MAX_STREAMS];
    struct wire_packet overhang; // the last group's mapping reaches one page further
};

// Every record starts with a stamp: the clock << 8 | its kind. A release is stamped and published
// before the real call and an allocation after it, so merging by stamp gives a true order.
enum wire_kind {
    WIRE_ALLOCATE = 1,
    WIRE_FREE,
    WIRE_FREE_WITH_STACK,
    WIRE_RESIZE_BEGIN, // a wire_free, which the next of the three below settles
    WIRE_RESIZE_DONE, // a wire_allocate
    WIRE_RESIZE_FREED,
    WIRE_RESIZE_FAILED,
    WIRE_STACK,
    WIRE_THREAD, // a wire_free of the id, as the program sees it, of the stream's new thread
    WIRE_MODULE,
    WIRE_MODULE_GONE, // a wire_free of the module's start
    WIRE_MAPPING,

    // Each a wire_text.
    WIRE_NAMED_FRAME, // subject: its name; detail: line << 8 | frame_kind; text: function, NUL, file
    WIRE_SOURCE, // subject: its number
    WIRE_MARK,
    WIRE_NOTE,

    // The layers beside the heap. The word after the stamp is tagged.
    WIRE_LAYER_ALLOCATE, // this and the next two: more and more of a wire_layer_block
    WIRE_POOL_ALLOCATE,
    WIRE_LAYER_RESIZE,
    WIRE_LAYER_RESIZE_BEGIN, // from here on, each a wire_free
    WIRE_LAYER_FREE,
    WIRE_POOL_RESET,
    WIRE_HIT, // a hook ran, and had nothing to record
    WIRE_OWN_TOTAL,
    WIRE_COLLECTIONS,
};

enum { WIRE_KIND_BITS = 8, WIRE_KIND_MASK = (1 << WIRE_KIND_BITS) - 1 };

static inline uint64_t wire_now(enum wire_clock clock)
{
    if (likely(clock == WIRE_CLOCK_COUNTER))
        return machine_counter() << WIRE_KIND_BITS;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return ((uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec) << WIRE_KIND_BITS;
}

// Stamps wrap, so only their differences mean anything.
static inline bool wire_before(uint64_t stamp, uint64_t other)
{
    return (int64_t)(stamp - other) < 0;
}

struct wire_allocate {
    uint64_t stamp, address, size, stack;
};

struct wire_free {
    uint64_t stamp, address;
};

struct wire_free_with_stack {
    uint64_t stamp, address, stack;
};

// A stack is named by a 64-bit hash of its frames, so threads need no shared table of ids.
// These three are the parents of outermost frames.
enum { WIRE_ROOT_WHOLE = 1, WIRE_ROOT_CUT, WIRE_ROOT_UNFINISHED };

struct wire_frame {
    uint64_t stack, return_address;
};

// Defines stacks, each one frame deeper than the one before. May repeat what was sent.
struct wire_stack {
    uint64_t stamp, count, parent;
    struct wire_frame frames[];
};

// Bits of a wire_frame's address: it is a name that a WIRE_NAMED_FRAME gave, or else in an interpreter.
#define WIRE_NAMED_FRAME_BIT ((uint64_t)1 << 63)
#define WIRE_INTERPRETER_FRAME ((uint64_t)1 << 62)

static inline uint64_t wire_frame_name(uint64_t hash)
{
    return hash | WIRE_NAMED_FRAME_BIT;
}

struct wire_text {
    uint64_t stamp, size, subject, detail;
    char text[]; // padded to a whole word
};

// A call of share/protocol/mapping_calls.h that succeeded.
struct wire_mapping {
    uint64_t stamp, call, arguments[4];
    uint64_t result; // for brk, the break before
    uint64_t began; // a stamp from before the call
    uint64_t stack, caller, is_in_allocator;
};

struct wire_layer_block {
    uint64_t stamp, address, size, stack;
    uint64_t pool, group;
    uint64_t old_address;
};

static inline uint32_t wire_layer_block_words(enum wire_kind kind)
{
    return kind == WIRE_LAYER_ALLOCATE ? 4 : kind == WIRE_POOL_ALLOCATE ? 6 : 7;
}

// A tagged word is source << 56 | hook << 48 | value.
enum { WIRE_VALUE_BITS = 48 };

static inline uint64_t wire_untagged(uint64_t word)
{
    return word & (((uint64_t)1 << WIRE_VALUE_BITS) - 1);
}

static inline uint64_t wire_tag(uint64_t source, uint64_t hook, uint64_t value)
{
    return (source << 8 | hook) << WIRE_VALUE_BITS | wire_untagged(value);
}

enum { WIRE_MODULE_IS_PROGRAM = 1, WIRE_MODULE_IS_OURS = 2 };
enum { WIRE_MAX_PATH = 3072 };

struct wire_module {
    uint64_t stamp, path_size;
    uint64_t start, end; // of its code
    uint64_t bias, flags, header;
    struct build_id build_id;
    char path[]; // padded to a whole word
};

#define WIRE_WORDS(type) (sizeof(type) / sizeof(uint64_t))

// The record's length in words, or 0 if it is not one or does not fit.
static inline size_t wire_record_length(const uint64_t *at, size_t available)
{
    size_t length;
    switch (at[0] & WIRE_KIND_MASK) {
    case WIRE_ALLOCATE:
    case WIRE_RESIZE_DONE:
        length = WIRE_WORDS(struct wire_allocate);
        break;
    case WIRE_FREE_WITH_STACK:
        length = WIRE_WORDS(struct wire_free_with_stack);
        break;
    case WIRE_STACK:
        length = available > 1 && at[1] < WIRE_PACKET_WORDS
                     ? WIRE_WORDS(struct wire_stack) + at[1] * WIRE_WORDS(struct wire_frame)
                     : SIZE_MAX;
        break;
    case WIRE_MODULE:
        length = available > 1 && at[1] <= WIRE_MAX_PATH ? WIRE_WORDS(struct wire_module) + (at[1] + 7) / 8
                                                         : SIZE_MAX;
        break;
    case WIRE_MAPPING:
        length = WIRE_WORDS(struct wire_mapping);
        break;
    case WIRE_NAMED_FRAME ... WIRE_NOTE:
        length = available > 1 && at[1] <= WIRE_MAX_PATH ? WIRE_WORDS(struct wire_text) + (at[1] + 7) / 8
                                                         : SIZE_MAX;
        break;
    case WIRE_LAYER_ALLOCATE ... WIRE_LAYER_RESIZE:
        length = wire_layer_block_words(at[0] & WIRE_KIND_MASK);
        break;
    default:
        length = WIRE_WORDS(struct wire_free);
    }
    return length <= available ? length : 0;
}
