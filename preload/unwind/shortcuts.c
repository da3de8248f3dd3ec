#include "preload/unwind/shortcuts.h"

#include "share/util/hash.h"

// A miss costs about as much as a hit saves, so each changes the credit by one.
enum { FRESH_CREDIT = 2048, DISABLED_WALKS = 16 * FRESH_CREDIT };

// A layout also holds the leaf's bp, and is padded to a whole step.
enum { MOST_WORDS = LAYOUT_WORDS - LAYOUT_STEP };

void fingerprints_init(struct fingerprints *fingerprints)
{
    for (size_t i = 0; i < LAYOUT_WORDS; i++)
        fingerprints->factors[i] = hash_pair(hash_pair(i, 0), 1) | 1;
}

static bool has_layout(const struct unwinder *unwinder, const uintptr_t *frame)
{
    size_t words = (size_t)(unwinder->leaf - unwinder->frames);
    if (words > MOST_WORDS / 2 && words <= MOST_WORDS) {
        for (const struct native_frame *caller = unwinder->leaf; caller > unwinder->frames; caller--)
            words += caller->bp_depth != 0;
    }
    // Only a complete walk on the thread's own stack has a generation.
    return unwinder->generation && words <= MOST_WORDS && unwinder->frames[1].slot - frame <= UINT16_MAX;
}

static void fill_layout(struct layout *layout, const struct fingerprints *fingerprints,
                        const struct unwinder *unwinder, const uintptr_t *frame)
{
    const uint64_t *factors = fingerprints->factors;
    size_t count = 0;
    uint64_t shape = 0, bp_factors = 0;
    for (const struct native_frame *caller = unwinder->leaf; caller > unwinder->frames; caller--) {
        layout->places[count] = (uint16_t)(caller->slot - frame);
        shape += 2 * factors[count] * layout->places[count];
        count++;
        if (!caller->bp_depth)
            continue;
        layout->places[count] = (uint16_t)(saved_bp_slot(caller) - frame);
        shape += 2 * factors[count] * layout->places[count] + factors[count];
        bp_factors += factors[count++];
    }
    if (unwinder->leaf->needed_bp) {
        shape += factors[count];
        bp_factors += factors[count];
        layout->places[count++] = PLATFORM_FRAME_BP;
    }
    for (size_t i = 0; i < LAYOUT_STEP - 1; i++)
        layout->places[count + i] = PLATFORM_FRAME_IP;
    layout->count = (uint32_t)ROUND_UP(count, LAYOUT_STEP);
    // Saved frame pointers are taken relative to the frame, so that all threads share their fingerprints.
    layout->seed =
        hash_pair(hash_pair(shape, 0), unwinder->code->loaded_modules) - bp_factors * (uintptr_t)frame;
}

void fingerprints_enter(struct fingerprints *fingerprints, uint64_t fingerprint, uint64_t stack)
{
    struct cache_entry *set = fingerprint_set(fingerprints, fingerprint);
    uint64_t newer = atomic_load_explicit(&set[0].value, memory_order_acquire);
    uint64_t check = atomic_load_explicit(&set[0].check, memory_order_relaxed);
    // Often only the layout was missing, and then the cache line need not be written.
    if (check == (fingerprint ^ stack) ||
        atomic_load_explicit(&set[1].check, memory_order_relaxed) == (fingerprint ^ stack))
        return;
    cache_entry_store(&set[1], check ^ newer, newer);
    cache_entry_store(&set[0], fingerprint, stack);
}

uint64_t shortcuts_learn(struct shortcuts *shortcuts, struct fingerprints *fingerprints,
                         const struct unwinder *unwinder, const uintptr_t *frame)
{
    if (shortcuts->credit <= 0) {
        shortcuts->credit = shortcuts->credit == 0 ? FRESH_CREDIT : shortcuts->credit + 1;
        return 0;
    }
    if (--shortcuts->credit == 0)
        shortcuts->credit = -DISABLED_WALKS;
    if (!has_layout(unwinder, frame))
        return 0;
    if (shortcuts->generation != unwinder->generation) {
        shortcuts->generation = unwinder->generation;
        shortcuts->epoch++;
    }
    struct layout *layout = shortcuts_layout(shortcuts, frame);
    // The layout is invalid while it is filled in, since a signal handler may leave by longjmp.
    layout->frame = 0;
    atomic_signal_fence(memory_order_seq_cst);
    fill_layout(layout, fingerprints, unwinder, frame);
    // The modules must have been the same from the walk until their hash was read.
    if (atomic_load(&unwinder->code->generation) != unwinder->generation)
        return 0;
    layout->epoch = shortcuts->epoch;
    atomic_signal_fence(memory_order_seq_cst);
    layout->frame = (uintptr_t)frame;
    uint64_t fingerprint = fingerprint_of(fingerprints, layout, frame);
    machine_prefetch(fingerprint_set(fingerprints, fingerprint));
    return fingerprint;
}
