// The wire format, in which events travel from the tracking library to the reader.
//
// Each thread appends records to its own stream of packets. The newest packets lie in a ring, in memory that
// the reader maps too. Full packets are written to the named pipe in batches, and their slots are then
// reused. A packet names its stream and its sequence number, so the reader may take it from either place and
// skip it in the other. Both ends come from one build, so the format may change freely.
//
// A thread whose ring is full waits for the reader. If the reader's heartbeat stops, the thread opens a gap,
// during which a full ring drops its records. The reader closes the gap when it runs again.
#pragma once

#include "machine.h"
#include "share/elf/build_id.h"
#include "share/protocol/sources.h"
#include "share/util/hash.h"

#include <stdatomic.h>
#include <stddef.h>
#include <time.h>

enum {
    // This is PIPE_BUF. Linux fills a pipe by pages, so a short write ends between two packets.
    WIRE_PACKET_SIZE = 4096,
    WIRE_PACKET_WORDS = WIRE_PACKET_SIZE / 8 - 2,
    WIRE_RING_PACKETS = 23,
    WIRE_MAX_STREAMS = 16384,
    WIRE_PIPE_SIZE = 1 << 20,
};

struct wire_packet {
    // The state is one word, so that the reader sees all of it change at once. It is stored with release
    // ordering after the records that it counts. A new sequence number is stored before any old record is
    // overwritten.
    _Atomic uint64_t state;
    uint64_t stream;
    uint64_t words[WIRE_PACKET_WORDS];
};

// A packet's state is sequence << 16 | WIRE_SEALED | the number of words used.
enum { WIRE_SEALED = 1 << 15, WIRE_SEQUENCE_SHIFT = 16 };

static inline uint32_t wire_words_used(uint64_t state)
{
    return state & (WIRE_SEALED - 1);
}

struct wire_ring {
    struct wire_packet packets[WIRE_RING_PACKETS];
};

enum wire_clock { WIRE_CLOCK_COUNTER, WIRE_CLOCK_MONOTONIC };

// The reasons for which the library ends a recording by itself.
enum wire_failure {
    WIRE_NO_FAILURE,
    WIRE_OUT_OF_RESOURCES,
    // For the next three, the program's sandbox forbids something that the library needs.
    WIRE_ALL_FORBIDDEN,
    WIRE_MAPPING_FORBIDDEN,
    WIRE_CLOCK_FORBIDDEN,
    // For the next three, the program needed the library's memory to stay within a resource limit.
    WIRE_NEAR_ADDRESS_LIMIT,
    WIRE_NEAR_DATA_LIMIT,
    WIRE_NEAR_LOCK_LIMIT,
    WIRE_FAILURE_COUNT,
};

// The state of a gap is 0, or the stamp of its start with one of these. The library opens a gap, and may open
// one again that is closing.
enum { WIRE_GAP_OPEN = 1, WIRE_GAP_CLOSING = 2 };

enum { WIRE_RELEASED_WORDS = 1 << 15 };

// A source's name or a note that a full ring could not take. Each is written once.
struct wire_kept_text {
    _Atomic uint8_t is_written; // stored with release
    char text[255];
};

enum { WIRE_KEPT_NOTES = 16 };

// The library counts these for memattach. Each is counted before its call, and taken back if the call fails.
enum process_count {
    COUNT_FOLLOWED_FORKS, // children that are to send REQUEST_FORK
    COUNT_UNRECORDED_CHILDREN,
    COUNT_IDLE_CHILDREN, // children that ran in the same memory, or ended without a call that would be
                         // recorded
    COUNT_FOLLOWED_EXECS, // the next image is to send REQUEST_START
    COUNT_UNFOLLOWED_EXECS,
    COUNT_GO_MODULES, // Go forks and calls exec by instructions of its own, so no hook sees its children
    PROCESS_COUNTS,
};

struct wire_header {
    // The reader writes these three. The heartbeat advances for as long as the reader works or waits for a
    // processor. The last is a robust futex, to which the kernel adds FUTEX_OWNER_DIED.
    _Atomic uint64_t heartbeat;
    _Atomic uint32_t finished, reader;

    _Atomic uint64_t gap;

    // memattach writes these two when the program nears a resource limit.
    _Atomic uint32_t crowded_fd_limit; // the library closes its pipe if the descriptor is below this
    _Atomic uint32_t wants_memory; // the library frees its session as soon as the recording is over

    // The library writes the fields from here to `recorders`.
    _Alignas(64) _Atomic uint32_t stream_count;
    _Atomic uint32_t pipe_lost; // the reader must poll; a library that may wake it by this futex leaves it 0
    _Atomic uint32_t failure; // stored with release; events are complete up to `failed_at`
    _Atomic uint64_t failed_at;
    _Atomic uint64_t lost_events, dropped_events; // the second counts those in gaps
    _Atomic uint32_t cannot_probe; // a sandbox has kept the library from reading some of the program's memory
    _Atomic uint32_t process_counts[PROCESS_COUNTS];
    // These locate the library's private memory, which is its session, its table of samples if it has one,
    // and a recorder for each stream.
    uint64_t session_start, session_size, samples_start, samples_size, recorder_size;
    uint64_t recorders[WIRE_MAX_STREAMS];

    // A thread sets the bits for what a record releases, and drops the record only if the gap is still open
    // afterwards. The reader takes the bits while the gap is closing. Both are sequentially consistent.
    _Atomic uint64_t released[WIRE_RELEASED_WORDS];
    _Atomic uint32_t kept_note_count;
    struct wire_kept_text kept_sources[MAX_SOURCES], kept_notes[WIRE_KEPT_NOTES];

    // The reader stores, with release ordering, the sequence number below which it has all packets of a
    // stream.
    _Alignas(WIRE_PACKET_SIZE) _Atomic uint64_t collected[WIRE_MAX_STREAMS];
};

// The layout of the shared memory. Its file is sparse, and the library maps only the rings that it uses.
struct wire_memory {
    struct wire_header header;
    struct wire_ring rings[WIRE_MAX_STREAMS];
    struct wire_packet overhang; // the last group's mapping reaches one page further
};

// Every record starts with a stamp, which is the clock << 8 | its kind. A free is stamped and published
// before the real call, and an allocation after it. Merging the streams by stamp therefore gives the true
// order of the events on each address.
enum wire_kind {
    WIRE_ALLOCATE = 1,
    WIRE_FREE,
    WIRE_FREE_WITH_STACK,
    WIRE_RESIZE_BEGIN, // a wire_free; one of the next three kinds says how the resize ended
    WIRE_RESIZE_DONE, // a wire_allocate
    WIRE_RESIZE_FREED,
    WIRE_RESIZE_FAILED,
    WIRE_STACK,
    WIRE_THREAD, // a wire_free with the id of the stream's new thread, as the program sees it
    WIRE_MODULE,
    WIRE_MODULE_GONE, // a wire_free with the module's serial number
    WIRE_MAPPING,
    WIRE_COVERED,
    WIRE_THREAD_NAME, // follows each WIRE_THREAD, and each change of a name

    // Each of these four is a wire_text.
    // The subject is the frame's name, and the detail is line << 8 | frame_kind. The text is the function, a
    // NUL and the file.
    WIRE_NAMED_FRAME,
    WIRE_SOURCE, // the subject is the source's number
    WIRE_MARK,
    WIRE_NOTE,

    // The next kinds serve the sources other than the heap. The word after the stamp is tagged (see
    // wire_tag).
    WIRE_LAYER_ALLOCATE, // this and the next two are ever longer prefixes of a wire_layer_block
    WIRE_POOL_ALLOCATE,
    WIRE_LAYER_RESIZE,
    WIRE_LAYER_RESIZE_BEGIN, // this and all later kinds are a wire_free
    WIRE_LAYER_FREE,
    WIRE_POOL_RESET,
    WIRE_HIT, // a hook ran and had nothing to record
    WIRE_OWN_TOTAL,
    WIRE_COLLECTIONS,

    // These serve the heap again, where its blocks go without a free. Their word is an untagged address,
    // unless it says otherwise.
    WIRE_HEAP_MOVING, // a resize that may throw begins; the block stays live until WIRE_HEAP_MOVED, if any
    WIRE_HEAP_MOVED,
    WIRE_HEAP_DISCARD, // a block that starts here, if there is one, goes with its mimalloc heap
    WIRE_SLICE_BLOCK, // the block goes with its slice
    WIRE_SLICE_DISCARD,
    WIRE_ARENA_BLOCK, // the number of the block's jemalloc arena stands above the address
    WIRE_THREAD_ARENA, // the number of the arena for the thread's later blocks, or 0
    WIRE_ARENA_RESET_BEGIN, // the arena's number; WIRE_ARENA_RESET follows if the reset has succeeded
    WIRE_ARENA_RESET,
};

enum {
    WIRE_SLICE_SIZE = 1 << 16, // no two of mimalloc's heaps share such a piece of memory
    WIRE_ARENA_MASK = (1 << 12) - 1,
};

enum { WIRE_KIND_BITS = 8, WIRE_KIND_MASK = (1 << WIRE_KIND_BITS) - 1 };

// Reads CLOCK_MONOTONIC. The library has a definition of its own.
uint64_t wire_monotonic_ns(void);

static inline uint64_t wire_now(enum wire_clock clock)
{
    return (likely(clock == WIRE_CLOCK_COUNTER) ? machine_counter() : wire_monotonic_ns()) << WIRE_KIND_BITS;
}

// Stamps wrap around, so they are compared by their difference.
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

// Under sampling, a heap block and the blocks that a layer carves from it are rarely both samples. So this
// record says that a layer has handed out `size` bytes of one of the thread's latest heap samples.
struct wire_covered {
    uint64_t stamp, address, size;
};

// Larger blocks need no such records, since the samples among their contents say enough.
static inline bool wire_reports_cover(uint64_t heap_block_size, uint64_t sample_interval)
{
    return heap_block_size / 8 < sample_interval;
}

// A stack is identified by a 64-bit hash of its frames, so threads need no shared table of ids. An outermost
// frame has one of these values as its parent, which says how the walk ended.
enum { WIRE_ROOT_WHOLE = 1, WIRE_ROOT_CUT, WIRE_ROOT_UNFINISHED };
// This stands for a stack whose definition was dropped. An event that carries it counts as dropped too.
enum { WIRE_STACK_DROPPED = WIRE_ROOT_UNFINISHED + 1 };

struct wire_frame {
    uint64_t stack, return_address;
};

// This record defines a series of stacks, each one frame deeper than the one before. It may repeat stacks
// that were already sent.
struct wire_stack {
    uint64_t stamp, count, parent;
    struct wire_frame frames[];
};

// These bits of a wire_frame's address mark a name that a WIRE_NAMED_FRAME record has defined, and native
// code of an interpreter.
#define WIRE_NAMED_FRAME_BIT ((uint64_t)1 << 63)
#define WIRE_INTERPRETER_FRAME ((uint64_t)1 << 62)
// No code lies above this, so no word of a stack can pass for one of those marks.
#define WIRE_HIGHEST_RETURN_ADDRESS ((uint64_t)1 << 56)

static inline uint64_t wire_frame_name(uint64_t hash)
{
    return hash | WIRE_NAMED_FRAME_BIT;
}

struct wire_text {
    uint64_t stamp, size, subject, detail;
    char text[]; // padded to a whole word
};

enum { WIRE_THREAD_NAME_SIZE = 16 };

struct wire_thread_name {
    uint64_t stamp, tid;
    char name[WIRE_THREAD_NAME_SIZE]; // empty if the library may not ask for it
};

// This record describes a successful call of a function in share/protocol/mapping_calls.h.
struct wire_mapping {
    uint64_t stamp, call, arguments[4];
    uint64_t result; // for brk, the break before the call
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

// A pool's key differs from its first block's in the field for the hook.
static inline uint64_t wire_pool_key(uint64_t source, uint64_t pool)
{
    return wire_tag(source, 1, pool);
}

// What a record releases is named by a key. That is a heap block's address, a layer's block tagged with its
// source, a pool's key, or one of these.
enum { WIRE_RELEASES_NOTHING, WIRE_RELEASES_MAPPINGS, WIRE_RELEASES_ANYTHING };

// Returns the key for a record that is a wire_free.
static inline uint64_t wire_release_key(enum wire_kind kind, uint64_t word)
{
    uint64_t source = word >> (WIRE_VALUE_BITS + 8);
    switch (kind) {
    case WIRE_FREE:
    case WIRE_RESIZE_BEGIN:
    case WIRE_HEAP_MOVING ... WIRE_SLICE_BLOCK:
        return word;
    case WIRE_ARENA_BLOCK: // without this record, a reset would miss the block
        return wire_untagged(word);
    case WIRE_LAYER_FREE:
        return wire_tag(source, 0, word);
    case WIRE_POOL_RESET:
        return wire_pool_key(source, word);
    case WIRE_RESIZE_FREED:
    case WIRE_RESIZE_FAILED:
    case WIRE_LAYER_RESIZE_BEGIN:
    case WIRE_HIT:
    case WIRE_OWN_TOTAL:
    case WIRE_COLLECTIONS:
        return WIRE_RELEASES_NOTHING;
    default:
        return WIRE_RELEASES_ANYTHING;
    }
}

struct wire_released_bits {
    uint64_t word, mask;
};

// `released` is a Bloom filter. A key has four bits, in one word so that they are set and taken at once. The
// special keys have a word of their own.
static inline struct wire_released_bits wire_released_bits(uint64_t key)
{
    if (key <= WIRE_RELEASES_ANYTHING)
        return (struct wire_released_bits){0, (uint64_t)1 << key};
    uint64_t hash = hash_pair(hash_pair(key, 0), 0), mask = 0;
    // A bit from each quarter of the word, so that no two coincide.
    for (int quarter = 0; quarter < 4; quarter++, hash /= 16)
        mask = mask << 16 | (uint64_t)1 << hash % 16;
    return (struct wire_released_bits){MAXIMUM(hash % WIRE_RELEASED_WORDS, 1), mask};
}

enum { WIRE_MODULE_IS_PROGRAM = 1, WIRE_MODULE_IS_OURS = 2 };
enum { WIRE_MAX_PATH = 3072 };

// After a gap, several threads may send the same module, and in any order with other modules' records.
struct wire_module {
    uint64_t stamp, path_size;
    uint64_t start, end; // the range of the module's code
    uint64_t bias, flags, header;
    struct build_id build_id;
    uint64_t serial; // counts the loads of modules, from 1
    char path[]; // padded to a whole word
};

#define WIRE_WORDS(type) (sizeof(type) / sizeof(uint64_t))

// Returns the length in words of the record at `at`, or 0 if it is malformed or longer than `available`.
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
    case WIRE_COVERED:
        length = WIRE_WORDS(struct wire_covered);
        break;
    case WIRE_THREAD_NAME:
        length = WIRE_WORDS(struct wire_thread_name);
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
