#include "reader/trace/index.h"

static const size_t stored_fields[] = {
    offsetof(struct index_segment, key),
    offsetof(struct index_segment, number),
    offsetof(struct index_segment, end_us),
    offsetof(struct index_segment, previous_offset),
    offsetof(struct index_segment, end_offset),
    offsetof(struct index_segment, chunks_size),
    offsetof(struct index_segment, definitions_place),
    offsetof(struct index_segment, series_place),
};

void segment_put(buffer *payload, const struct index_segment *segment)
{
    for (size_t i = 0; i < LENGTH(stored_fields); i++)
        put_varint(payload, *(const uint64_t *)((const char *)segment + stored_fields[i]));
    for (unsigned level = 0; segment_ends_span(segment->number, level); level++) {
        put_varint(payload, segment->summaries[level].place);
        put_varint(payload, segment->summaries[level].size);
    }
}

bool segment_read(struct index_segment *segment, struct cursor *payload)
{
    *segment = (struct index_segment){0};
    for (size_t i = 0; i < LENGTH(stored_fields); i++)
        *(uint64_t *)((char *)segment + stored_fields[i]) = cursor_varint(payload);
    for (unsigned level = 0; segment_ends_span(segment->number, level); level++) {
        segment->summaries[level].place = cursor_varint(payload);
        segment->summaries[level].size = cursor_varint(payload);
    }
    return !payload->failed && segment->end_us <= TRACE_LATEST_US;
}
