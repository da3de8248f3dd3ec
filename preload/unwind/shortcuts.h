// Identifies a stack that was seen before without walking it. A walk is slow because each step waits for the
// previous one, but the stack pointer nearly always predicts which words the walk would read. So a thread
// remembers their offsets, reads them all at once, and looks their fingerprint up among those of earlier
// walks. A walk depends on nothing else, so equal words mean an equal stack.
#pragma once

#include "machine.h"
#include "preload/unwind/unwinder.h"

enum { LAYOUT_BITS = 7, LAYOUT_WORDS = 116, LAYOUT_STEP = 4, FINGERPRINT_SETS = 1 << 14 };

// A layout lists the stack words on which a walk from `frame` depended.
struct layout {
    uintptr_t frame;
    uint64_t seed; // the fingerprint's seed, which covers the offsets and the loaded modules
    uint32_t epoch, count; // `count` is a multiple of LAYOUT_STEP
    uint16_t places[LAYOUT_WORDS]; // offsets in words above the frame
};

// All threads share this table without a lock, and write it only after a walk.
struct fingerprints {
    struct cache_entry sets[FINGERPRINT_SETS][2]; // the key is a fingerprint, and the value its stack
    uint64_t factors[LAYOUT_WORDS];
};

enum { MOST_CREDIT = 1 << 15 };

// Each thread has one of these, which starts zeroed.
struct shortcuts {
    uint32_t generation, epoch; // a layout is invalid once the code map or the thread changes
    int32_t credit; // negative while shortcuts are disabled because they missed too often
    _Alignas(64) struct layout layouts[1 << LAYOUT_BITS];
};

void fingerprints_init(struct fingerprints *fingerprints);

static inline void shortcuts_forget(struct shortcuts *shortcuts)
{
    shortcuts->generation = 0;
}

ALWAYS_INLINE struct layout *shortcuts_layout(struct shortcuts *shortcuts, const uintptr_t *frame)
{
    uint64_t key = (uintptr_t)frame + (platform_registers_above(frame).ip << 16);
    return &shortcuts->layouts[key * 0x9e3779b97f4a7c15 >> (64 - LAYOUT_BITS)];
}

// The factors are random and odd, so that different words give different sums.
ALWAYS_INLINE uint64_t fingerprint_of(const struct fingerprints *fingerprints, const struct layout *layout,
                                      const uintptr_t *frame)
{
    uint64_t sum = layout->seed;
    for (size_t first = 0; first < layout->count; first += LAYOUT_STEP) {
#pragma GCC unroll 4
        for (size_t i = first; i < first + LAYOUT_STEP; i++)
            sum += frame[layout->places[i]] * fingerprints->factors[i];
    }
    return sum;
}

ALWAYS_INLINE struct cache_entry *fingerprint_set(struct fingerprints *fingerprints, uint64_t fingerprint)
{
    return fingerprints->sets[fingerprint / (UINT64_MAX / FINGERPRINT_SETS + 1)];
}

// Returns the fingerprint of the stack above `frame`, or 0 if its layout is not known.
ALWAYS_INLINE uint64_t shortcuts_guess(struct shortcuts *shortcuts, struct fingerprints *fingerprints,
                                       const struct code_map *code, const uintptr_t *frame)
{
    const struct layout *layout = shortcuts_layout(shortcuts, frame);
    if (unlikely(shortcuts->credit < 0 || layout->frame != (uintptr_t)frame ||
                 layout->epoch != shortcuts->epoch ||
                 shortcuts->generation != atomic_load_explicit(&code->generation, memory_order_acquire)))
        return 0;
    uint64_t fingerprint = fingerprint_of(fingerprints, layout, frame);
    machine_prefetch(fingerprint_set(fingerprints, fingerprint));
    return fingerprint;
}

// Returns the stack that was entered with this fingerprint, or 0. No stack is entered with the fingerprint 0.
ALWAYS_INLINE uint64_t shortcuts_find(struct shortcuts *shortcuts, struct fingerprints *fingerprints,
                                      uint64_t fingerprint)
{
    struct cache_entry *set = fingerprint_set(fingerprints, fingerprint);
    uint64_t found = 0;
#pragma GCC unroll 2
    for (size_t way = 0; way < 2; way++) {
        // This load acquires, so that the stack's records are visible to whoever finds it.
        uint64_t stack = atomic_load_explicit(&set[way].value, memory_order_acquire);
        uint64_t check = atomic_load_explicit(&set[way].check, memory_order_relaxed);
        stack &= -(uint64_t)((check ^ stack) == fingerprint);
        found = MAXIMUM(found, stack);
    }
    if (likely(found) && unlikely(shortcuts->credit < MOST_CREDIT))
        shortcuts->credit++;
    return found;
}

// Call it after shortcuts_find has failed and the unwinder has walked from `frame`. Returns the fingerprint,
// or 0.
uint64_t shortcuts_learn(struct shortcuts *shortcuts, struct fingerprints *fingerprints,
                         const struct unwinder *unwinder, const uintptr_t *frame);

void fingerprints_enter(struct fingerprints *fingerprints, uint64_t fingerprint, uint64_t stack);
