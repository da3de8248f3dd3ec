#include "preload/sent_stacks.h"

enum { FRAMES_PER_RECORD = 32, FETCHED_AHEAD = 8 };

// Whatever races with this can only make it forget a stack.
RARELY_CALLED static void double_size(struct sent_stacks *sent, uint64_t size)
{
    for (uint64_t at = 0; at < size; at++) {
        uint64_t hash = atomic_load_explicit(&sent->hashes[at], memory_order_acquire);
        uint64_t moved = hash & size ? hash : 0;
        atomic_store_explicit(&sent->hashes[at + size], moved, memory_order_release);
        atomic_store_explicit(&sent->hashes[at], hash ^ moved, memory_order_release);
    }
    atomic_store(&sent->set_mask, 2 * size - SENT_STACKS_WAYS);
    atomic_store(&sent->noticed_losses, 0);
}

// Only one loss in many is counted, so that threads rarely write the same line.
static void notice_loss(struct sent_stacks *sent, uint64_t lost)
{
    enum { RARITY_BITS = 3, PLACES_PER_LOSS = 32 };
    uint64_t size = atomic_load_explicit(&sent->set_mask, memory_order_relaxed) + SENT_STACKS_WAYS;
    if (size < SENT_STACKS_MAX_SIZE && lost >> (64 - RARITY_BITS) == 0 &&
        atomic_fetch_add(&sent->noticed_losses, 1) == size / PLACES_PER_LOSS >> RARITY_BITS)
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
        notice_loss(sent, hash);
}

// Room for the frames that follow the stack `parent`, or NULL if recording is over.
static struct wire_stack *begin_part(struct stream *stream, uint64_t parent, uint32_t count)
{
    struct wire_stack *record =
        stream_reserve(stream, WIRE_WORDS(*record) + count * WIRE_WORDS(struct wire_frame));
    if (record)
        *record = (struct wire_stack){stream_stamp(stream, WIRE_STACK), count, parent};
    return record;
}

static void commit_part(struct stream *stream, uint32_t count)
{
    stream_commit(stream, WIRE_WORDS(struct wire_stack) + count * WIRE_WORDS(struct wire_frame));
}

bool sent_stacks_send(struct sent_stacks *sent, struct stream *stream, const struct unwinder *unwinder)
{
    const struct native_frame *root = unwinder->frames, *leaf = unwinder->leaf, *known = leaf;
    // The search stops at each miss, so its places are fetched ahead.
    for (const struct native_frame *frame = leaf; frame > root && leaf - frame < FETCHED_AHEAD; frame--)
        machine_prefetch(sent_stacks_set(sent, frame->hash));
    while (known > root && !sent_stacks_contain(sent, known->hash))
        known--;
    while (known < leaf) {
        uint32_t count = (uint32_t)MINIMUM(leaf - known, FRAMES_PER_RECORD);
        struct wire_stack *record = begin_part(stream, known->hash, count);
        if (!record)
            return false;
        for (uint32_t i = 0; i < count; i++)
            record->frames[i] = (struct wire_frame){known[1 + i].hash, known[1 + i].ip};
        commit_part(stream, count);
        while (count--)
            sent_stacks_insert(sent, (++known)->hash);
    }
    return true;
}

void sent_stacks_send_frames(struct sent_stacks *sent, struct stream *stream, const struct wire_frame *root,
                             const struct wire_frame *leaf)
{
    const struct wire_frame *known = leaf;
    while (known > root && !sent_stacks_contain(sent, known->stack))
        known--;
    while (known < leaf) {
        uint32_t count = (uint32_t)MINIMUM(leaf - known, FRAMES_PER_RECORD);
        struct wire_stack *record = begin_part(stream, known->stack, count);
        if (!record)
            return;
        for (uint32_t i = 0; i < count; i++)
            record->frames[i] = known[1 + i];
        commit_part(stream, count);
        while (count--)
            sent_stacks_insert(sent, (++known)->stack);
    }
}
