#include "reader/trace/rewrite/annotations.h"

#include "reader/trace/snapshot_format.h"
#include "reader/trace/writer/records.h"
#include "share/util/search.h"

struct copy {
    struct rewriter *rewriter;
    struct old_trace *old;
    struct cursor *record;
    buffer payload;
};

static void copy_rest(struct copy *copy, const uint8_t *from)
{
    put_bytes(&copy->payload, from, copy->record->failed ? 0 : (size_t)(copy->record->at - from));
}

static void copy_texts_and_tables(struct copy *copy, unsigned table_count)
{
    const uint8_t *start = copy->record->at;
    for (uint64_t count = cursor_varint(copy->record); count && !copy->record->failed; count--)
        cursor_counted(copy->record);
    while (table_count--)
        table_read(copy->record);
    copy_rest(copy, start);
}

static uint64_t new_bucket(struct copy *copy, uint64_t bucket)
{
    if (bucket < copy->old->definitions.buckets.count)
        return rewriter_bucket(copy->rewriter, copy->old, &copy->old->definitions.buckets.items[bucket]);
    cursor_fail(copy->record);
    return 0;
}

static uint64_t new_chunk_end(const struct copy *copy, uint64_t time_us)
{
    const uint64_t *ends = copy->rewriter->chunk_ends.items;
    size_t count = copy->rewriter->chunk_ends.count;
    size_t earlier = time_us && count ? count_keys_up_to(ends, count, sizeof *ends, 0, time_us - 1) : 0;
    return earlier < count ? ends[earlier] : time_us;
}

static void copy_lost_holders(struct copy *copy)
{
    struct table_writer out = {0};
    uint64_t row[HELD_COLUMNS];
    for (struct table_reader table = table_read(copy->record); table_next_row(&table, row, SET_COLUMNS);) {
        row[SET_BUCKET] = row[SET_BUCKET] ? new_bucket(copy, row[SET_BUCKET] - 1) + 1 : 0;
        table_add_row(&out, row, SET_COLUMNS);
    }
    put_table(&copy->payload, &out);
    for (struct table_reader table = table_read(copy->record); table_next_row(&table, row, HELD_COLUMNS);) {
        row[HELD_BUCKET] = new_bucket(copy, row[HELD_BUCKET]);
        row[HELD_CHUNK_END] = new_chunk_end(copy, row[HELD_CHUNK_END]);
        table_add_row(&out, row, HELD_COLUMNS);
    }
    put_table(&copy->payload, &out);
    if (!cursor_left(copy->record))
        return;
    copy_texts_and_tables(copy, 0);
    struct definitions *definitions = &copy->old->definitions;
    for (struct table_reader table = table_read(copy->record); table_next_row(&table, row, CALLEE_COLUMNS);) {
        if (row[CALLEE_FRAME] >= definitions->frames.count)
            continue;
        row[CALLEE_FRAME] = renumber_frame(&copy->rewriter->ids, definitions, (uint32_t)row[CALLEE_FRAME]);
        table_add_row(&out, row, CALLEE_COLUMNS);
    }
    put_table(&copy->payload, &out);
}

static void copy_holders(struct copy *copy)
{
    struct table_writer out = {0};
    uint64_t row[HOLDING_COLUMNS];
    copy_texts_and_tables(copy, 2);
    for (struct table_reader table = table_read(copy->record);
         table_next_row(&table, row, HOLDING_COLUMNS);) {
        uint64_t end_us = table_undelta(&table, HOLDING_CHUNK_END, row);
        row[HOLDING_CHUNK_END] =
            table_delta(&out, HOLDING_CHUNK_END, row[HOLDING_BUCKET] ? new_chunk_end(copy, end_us) : end_us);
        row[HOLDING_BUCKET] = row[HOLDING_BUCKET] ? new_bucket(copy, row[HOLDING_BUCKET] - 1) + 1 : 0;
        table_add_row(&out, row, HOLDING_COLUMNS);
    }
    put_table(&copy->payload, &out);
}

static void copy_with_time(struct copy *copy)
{
    put_varint(&copy->payload, copy->old->offset_us + cursor_varint(copy->record));
    put_bytes(&copy->payload, copy->record->at, cursor_left(copy->record));
}

// Joined gaps keep their total length, and begin where the first did.
static void copy_gap(struct copy *copy, struct annotation_filter *filter)
{
    uint64_t start_us = cursor_varint(copy->record), length_us = cursor_varint(copy->record) - start_us;
    struct trace_gap *gap = &filter->gap;
    if (!gap->end_us)
        gap->start_us = gap->end_us = copy->old->offset_us + start_us;
    gap->end_us += length_us;
    gap->dropped_events += cursor_varint(copy->record);
    gap->untracked_blocks += cursor_varint(copy->record);
    if (filter->joined_gaps) {
        filter->joined_gaps--;
        return;
    }
    put_gap_record(&copy->rewriter->records, gap);
    *gap = (struct trace_gap){0};
}

static bool is_new_note(struct id_map *notes, struct cursor record)
{
    enum { MOST_NOTES = 256 };
    cursor_varint(&record);
    return notes->count < MOST_NOTES && id_map_add(notes, hash_bytes(0, record.at, cursor_left(&record)));
}

static bool is_dropped(struct annotation_filter *filter, struct id_map *notes, uint64_t type,
                       struct cursor record)
{
    uint64_t *dropped = type == RECORD_MARK                        ? &filter->dropped_marks
                        : type == RECORD_IMAGE && filter->images++ ? &filter->dropped_images
                                                                   : NULL;
    if (!dropped || !*dropped)
        return type == RECORD_NOTE && !is_new_note(notes, record);
    --*dropped;
    return true;
}

void annotations_copy(struct rewriter *rewriter, struct old_trace *old, struct annotation_filter *filter,
                      struct id_map *notes, uint64_t type, struct cursor *record)
{
    struct copy copy = {rewriter, old, record};
    if (type == RECORD_GAP) {
        copy_gap(&copy, filter);
        return;
    }
    bool has_time = type == RECORD_MARK || type == RECORD_NOTE;
    if (is_dropped(filter, notes, type, *record) || (rewriter->ids.is_fold && !has_time))
        return;
    if (has_time)
        copy_with_time(&copy);
    else if (type == RECORD_LOST_HOLDERS)
        copy_lost_holders(&copy);
    else if (type == RECORD_HOLDERS)
        copy_holders(&copy);
    else
        put_bytes(&copy.payload, record->at, cursor_left(record));
    if (type == RECORD_LOST_HOLDERS || type == RECORD_HOLDERS)
        renumbering_flush(&rewriter->ids, &rewriter->records);
    put_record(&rewriter->records, type, &copy.payload);
}
