#include "reader/trace/index.h"

static const size_t stored_fields[] = {
    offsetof(struct leaf, key),
    offsetof(struct leaf, number),
    offsetof(struct leaf, end_us),
    offsetof(struct leaf, previous_offset),
    offsetof(struct leaf, end_offset),
    offsetof(struct leaf, chunks_size),
    offsetof(struct leaf, definitions_place),
    offsetof(struct leaf, course_place),
};

void leaf_put(buffer *payload, const struct leaf *leaf)
{
    for (size_t i = 0; i < LENGTH(stored_fields); i++)
        put_varint(payload, *(const uint64_t *)((const char *)leaf + stored_fields[i]));
    for (unsigned level = 0; leaf_ends_stretch(leaf->number, level); level++) {
        put_varint(payload, leaf->summaries[level].place);
        put_varint(payload, leaf->summaries[level].size);
    }
}

bool leaf_read(struct leaf *leaf, struct cursor *payload)
{
    *leaf = (struct leaf){0};
    for (size_t i = 0; i < LENGTH(stored_fields); i++)
        *(uint64_t *)((char *)leaf + stored_fields[i]) = cursor_varint(payload);
    for (unsigned level = 0; leaf_ends_stretch(leaf->number, level); level++) {
        leaf->summaries[level].place = cursor_varint(payload);
        leaf->summaries[level].size = cursor_varint(payload);
    }
    return !payload->failed && leaf->end_us <= TRACE_LATEST_US;
}
