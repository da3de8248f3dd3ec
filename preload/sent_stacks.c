#include "preload/sent_stacks.h"

enum { FRAMES_PER_RECORD = 32 };

void sent_stacks_insert(struct sent_stacks *sent, uint64_t hash)
{
    uint64_t index = hash % SENT_STACKS_SIZE;
    uint64_t displaced = atomic_load_explicit(&sent->hashes[index], memory_order_acquire);
    if (displaced)
        atomic_store_explicit(&sent->hashes[index ^ 1], displaced, memory_order_release);
    atomic_store_explicit(&sent->hashes[index], hash, memory_order_release);
}

// Sends the frames among the words from `first` up to `end`.
static bool send_part(struct sent_stacks *sent, struct stream *stream, const struct stack_word *first,
                      const struct stack_word *end)
{
    uint32_t most_words = WIRE_WORDS(struct wire_stack) + (end - first) * WIRE_WORDS(struct wire_frame);
    struct wire_stack *record = stream_reserve(stream, most_words);
    if (!record)
        return false;
    uint32_t count = 0;
    for (const struct stack_word *word = first; word < end; word++) {
        if (stack_word_is_frame(word))
            record->frames[count++] = (struct wire_frame){word->hash, word->value};
    }
    *record = (struct wire_stack){stream_stamp(stream, WIRE_STACK), count, first[-1].hash};
    stream_commit(stream, WIRE_WORDS(*record) + count * WIRE_WORDS(struct wire_frame));
    for (const struct stack_word *word = first; word < end; word++) {
        if (stack_word_is_frame(word))
            sent_stacks_insert(sent, word->hash);
    }
    return true;
}

bool sent_stacks_send(struct sent_stacks *sent, struct stream *stream, const struct unwinder *unwinder,
                      uint64_t stack)
{
    if (unwinder->leaf->hash != stack)
        return true;
    const struct stack_word *known = unwinder->leaf, *end = unwinder->leaf + 1;
    while (known > unwinder->words && !sent_stacks_contain(sent, known->hash))
        known--;
    for (const struct stack_word *first = known + 1; first < end;) {
        const struct stack_word *part_end = first + MINIMUM(end - first, FRAMES_PER_RECORD);
        if (!send_part(sent, stream, first, part_end))
            return false;
        first = part_end;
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
        uint32_t words = WIRE_WORDS(struct wire_stack) + count * WIRE_WORDS(struct wire_frame);
        struct wire_stack *record = stream_reserve(stream, words);
        if (!record)
            return;
        *record = (struct wire_stack){stream_stamp(stream, WIRE_STACK), count, known->stack};
        for (uint32_t i = 0; i < count; i++)
            record->frames[i] = known[1 + i];
        stream_commit(stream, words);
        while (count--)
            sent_stacks_insert(sent, (++known)->stack);
    }
}
