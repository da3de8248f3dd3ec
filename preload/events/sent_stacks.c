#include "preload/events/sent_stacks.h"

enum { FRAMES_PER_RECORD = 32, FETCHED_AHEAD = 8 };

// A race with this can only make the cache forget a stack.
RARELY_CALLED static void double_size(struct sent_stacks *sent, uint64_t size)
{
    for (uint64_t at = 0; at < size; at++) {
        uint64_t hash = atomic_load_explicit(&sent->hashes[at], memory_order_acquire);
        uint64_t moved = hash & size ? hash : 0;
        atomic_store_explicit(&sent->hashes[at + size], moved, memory_order_release);
        atomic_store_explicit(&sent->hashes[at], hash ^ moved, memory_order_release);
    }
    atomic_store(&sent->set_mask, 2 * size - SENT_STACKS_WAYS);
    atomic_store(&sent->evictions, 0);
}

// Only one eviction in many is counted, so that threads rarely write the same cache line.
static void count_eviction(struct sent_stacks *sent, uint64_t lost)
{
    enum { RARITY_BITS = 3, ENTRIES_PER_EVICTION = 32 };
    uint64_t size = atomic_load_explicit(&sent->set_mask, memory_order_relaxed) + SENT_STACKS_WAYS;
    if (size < SENT_STACKS_MAX_SIZE && lost >> (64 - RARITY_BITS) == 0 &&
        atomic_fetch_add(&sent->evictions, 1) == size / ENTRIES_PER_EVICTION >> RARITY_BITS)
        double_size(sent, size);
}

void sent_stacks_insert(struct sent_stacks *sent, uint64_t hash)
{
    _Atomic uint64_t *set = sent_stacks_set(sent, hash);
    for (unsigned way = 0; way < SENT_STACKS_WAYS && hash; way++) {
        uint64_t older = atomic_load_explicit(&set[way], memory_order_acquire);
        atomic_store_explicit(&set[way], hash, memory_order_release);
        hash = older;
    }
    if (hash)
        count_eviction(sent, hash);
}

// `at` points to either a struct native_frame or a struct wire_frame.
ALWAYS_INLINE struct wire_frame frame_at(const void *at, bool is_native)
{
    const struct native_frame *native = at;
    return is_native ? (struct wire_frame){native->hash, native->ip} : *(const struct wire_frame *)at;
}

// Sends the frames after the longest prefix that the reader knows. Returns false if any was dropped.
ALWAYS_INLINE bool send_frames(struct sent_stacks *sent, struct stream *stream, const char *root,
                               const char *leaf, bool is_native)
{
    const size_t step = is_native ? sizeof(struct native_frame) : sizeof(struct wire_frame);
    const char *known = leaf;
    while (known > root && !sent_stacks_contain(sent, frame_at(known, is_native).stack))
        known -= step;
    while (known < leaf) {
        uint32_t count = (uint32_t)MINIMUM((size_t)(leaf - known) / step, FRAMES_PER_RECORD);
        uint32_t words = WIRE_WORDS(struct wire_stack) + count * WIRE_WORDS(struct wire_frame);
        struct wire_stack *record = stream_reserve_definition(stream, words);
        if (!record)
            return false;
        *record =
            (struct wire_stack){stream_stamp(stream, WIRE_STACK), count, frame_at(known, is_native).stack};
        for (size_t i = 0; i < count; i++)
            record->frames[i] = frame_at(known + (1 + i) * step, is_native);
        stream_commit(stream, words);
        while (count--)
            sent_stacks_insert(sent, frame_at(known += step, is_native).stack);
    }
    return true;
}

bool sent_stacks_send(struct sent_stacks *sent, struct stream *stream, const struct unwinder *unwinder)
{
    const struct native_frame *root = unwinder->frames, *leaf = unwinder->leaf;
    // The search would wait for each cache miss in turn, so its sets are prefetched.
    for (const struct native_frame *frame = leaf; frame > root && leaf - frame < FETCHED_AHEAD; frame--)
        machine_prefetch(sent_stacks_set(sent, frame->hash));
    return send_frames(sent, stream, (const char *)root, (const char *)leaf, true);
}

bool sent_stacks_send_frames(struct sent_stacks *sent, struct stream *stream, const struct wire_frame *root,
                             const struct wire_frame *leaf)
{
    return send_frames(sent, stream, (const char *)root, (const char *)leaf, false);
}
