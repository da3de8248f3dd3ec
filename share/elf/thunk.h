// Builds the jump and the thunk that divert one function to a hook. arch/ has an implementation for
// each processor.
#pragma once

#include "machine.h"
#include "share/util/error.h"

#include <stddef.h>
#include <stdint.h>

enum { SAMPLE_BUCKETS = 1 << 16 };

// Returns the index of a block's byte in a sample filter. Neighbouring blocks share a cache line. Thunks
// compute this too.
static inline uint64_t sample_bucket_of(uint64_t address)
{
    return (address >> 4 ^ address >> 20) % SAMPLE_BUCKETS;
}

// The thread table has a state for each bucket, which starts with its thread's key and then the bytes left
// until that thread's next sample. Thunks compute the key and the bucket too.
enum { THREAD_BUCKET_BITS = 10, THREAD_BUCKET_SHIFT = 34, THREAD_STATE_BITS = 8 };
enum { THREAD_KEY_FACTOR = -0x61c88647, THREAD_COUNTDOWN_AT = 8 };

// A key is unique. Unlike the thread pointer, it is not an address that a leak scan could follow.
static inline uint64_t thread_key_of(uint64_t thread_pointer)
{
    return thread_pointer * (uint64_t)THREAD_KEY_FACTOR;
}

// This is Fibonacci hashing of the page number, since stacks lie whole pages apart.
static inline uint64_t thread_bucket_of(uint64_t key)
{
    return (key >> THREAD_BUCKET_SHIFT) % (1 << THREAD_BUCKET_BITS);
}

enum { THUNK_SIZE = 160, PLAN_MAX_PATCHES = 384, PLAN_MAX_PAGES = 24 };

// A patch is a jump over the start of a function, to a thunk that calls the hook and holds the moved code.
struct patch {
    uint64_t site, thunk;
    uint8_t original[MACHINE_JUMP_SIZE], jump[MACHINE_JUMP_SIZE];
    // This is the offset in the thunk of the instruction that was at site + i, or 0 if none started there.
    uint8_t moved_to[MACHINE_JUMP_SIZE];
    uint8_t wanted; // a thunk outlives its recording, since a thread may still be in it
    uint8_t is_in_use; // it was wanted at some time in this session, and its module is still loaded
    uint8_t is_jemallocs;
    uint8_t unused[6]; // patches are compared as bytes
    uint8_t code[THUNK_SIZE];
};

struct patch_plan {
    uint32_t page_count, patch_count;
    uint64_t mallctl, mallctl_datum; // jemalloc's mallctl or mallctlbymib, and the datum of its hook; or 0
    uint64_t pages[PLAN_MAX_PAGES];
    struct patch patches[PLAN_MAX_PATCHES];
};

// The planner may read this many bytes past a function's end, to look for padding.
enum { FUNCTION_CODE_SLACK = 32 };

struct function_code {
    uint64_t address;
    size_t size; // the symbol's size
    const uint8_t *bytes; // size + FUNCTION_CODE_SLACK of them
};

// A bypass is a test in the thunk that lets most calls skip the hook. Those up to
// BYPASS_EMPTY_REALLOC serve --sample.
enum bypass {
    BYPASS_NONE,
    // A size below the thread's countdown is subtracted from it, and skips the hook. The datum is
    // HOOK_DATA_THREADS.
    BYPASS_MALLOC,
    BYPASS_CALLOC,
    BYPASS_FREE, // skips a block whose byte in the filter is 0; the datum is HOOK_DATA_FILTER
    BYPASS_EMPTY_REALLOC, // NULL goes to malloc, whose address is the datum
    // Skips most calls of libc's syscall that concern no sandbox, child, exec, namespace or protection.
    BYPASS_SYSCALL,
    // Here it is the first of four arguments that skips its place: the hook gets it last, and passes it last
    // to the original.
    BYPASS_FIRST_ARGUMENT,
};

struct hook_call {
    uint64_t address;
    unsigned original_argument; // which argument, counted from 0, carries the original function
    // Unless this is 0, the thunk calls the hook through this guard, which preserves all registers. A
    // compiler that sees a function's code lets its callers keep values in any register that the function
    // leaves alone.
    uint64_t guard;
    bool has_datum; // true for the guard that fits any function
    uint64_t datum;
    enum bypass bypass; // with a guard, only BYPASS_SYSCALL is allowed
    bool is_jemallocs;
};

// Fills in `patch` for a thunk at `thunk`. The error says why the function cannot be patched.
bool thunk_build(struct patch *patch, const struct function_code *function, uint64_t thunk,
                 struct hook_call hook, struct error *error);

// Tells whether the function does nothing but pass its call on. If so, `next` is where it jumps to, or 0 for
// a jump through a table such as the GOT.
bool function_forwards(const struct function_code *function, uint64_t *next);
