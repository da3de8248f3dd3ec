#include "reader/live/feed.h"

#include "share/util/units.h"

struct feed *feed_new(int fd, struct error *error)
{
    struct feed *feed = must_calloc(1, sizeof *feed);
    feed->fd = fd;
    profile_init_empty(&feed->profile);
    vector_push(&feed->profile.traces, (struct trace_facts){"the trace", .command = must_strdup("")});
    feed->input.facts = feed->facts = feed->profile.traces.items;
    input_begin(&feed->input, &feed->profile);
    if (file_reader_init(&feed->file, fd, error))
        return feed;
    feed_free(feed);
    return NULL;
}

void feed_free(struct feed *feed)
{
    if (!feed)
        return;
    feed_clear_baseline(feed);
    book_deinit(&feed->whole);
    vector_deinit(&feed->row_changes);
    vector_deinit(&feed->part.births);
    id_map_deinit(&feed->owner_ids);
    vector_deinit(&feed->owners);
    input_deinit(&feed->input);
    profile_deinit(&feed->profile);
    file_reader_deinit(&feed->file);
    close_fd_at(&feed->fd);
    free(feed);
}

static void assign_owners(struct feed *feed)
{
    for (; feed->origins_with_owner < feed->input.origins.count; feed->origins_with_owner++) {
        struct origin *origin = &feed->input.origins.items[feed->origins_with_owner];
        // Ids take 28 bits.
        uint64_t key = (uint64_t)origin->source << 56 | (uint64_t)origin->group << 28 | origin->stack;
        origin->owner = id_map_intern(&feed->owner_ids, key, (uint32_t)feed->owners.count);
        if (origin->owner == feed->owners.count)
            vector_push(&feed->owners, (struct owner){origin->source, origin->group, origin->stack});
    }
}

// Each row is summed first, so that a stack which frees all that it takes needs no curve.
static void enter_part(struct feed *feed, struct book *book, struct cursor *chunk, uint32_t source)
{
    uint64_t oldest_age = feed->input.chunk_count - 1 - book->first_chunk;
    chunk_part_read(&feed->part, chunk, source);
    feed->row_changes.count = 0;
    vector_for_each(birth, &feed->part.births) {
        if (birth->origin >= feed->input.origins.count)
            cursor_fail(chunk);
        vector_push(&feed->row_changes, (struct live_sums){birth->bytes, birth->count, birth->count});
    }
    for (struct death_entry death; chunk_part_next_death(&feed->part, &death);) {
        if (death.age <= oldest_age && !manner_is_lost(death.manner))
            live_sums_add(&feed->row_changes.items[death.birth],
                          &(struct live_sums){-death.bytes, -death.count, .frees = death.count});
    }
    for (size_t row = 0; row < feed->row_changes.count && !chunk->failed; row++)
        book_enter(book, source, feed->input.origins.items[feed->part.births.items[row].origin].owner,
                   feed->row_changes.items[row]);
}

static void enter_chunk(struct feed *feed, struct book *book, struct cursor *parts)
{
    book_start_chunk(book, feed->facts->duration_us, feed->owners.count);
    for (uint32_t source = 0; source < MAX_SOURCES && !parts->failed; source++) {
        struct cursor chunk = *parts;
        if (feed->input.source_names[source])
            enter_part(feed, book, &chunk, source);
        if (chunk.failed)
            cursor_fail(parts);
    }
    book_end_chunk(book, feed->input.source_names, feed->rss);
}

// `chunk` stands after its end time.
static void read_chunk(struct feed *feed, struct cursor *chunk)
{
    struct table_reader readings = table_read(chunk);
    for (uint64_t row[READING_COLUMNS]; table_next_row(&readings, row, READING_COLUMNS);) {
        if (row[READING_KIND] == READING_RSS)
            feed->rss = row[READING_VALUE];
        else if (row[READING_KIND] == READING_LOST_EVENTS)
            feed->facts->lost_events = row[READING_VALUE];
    }
    assign_owners(feed);
    enter_chunk(feed, &feed->whole, chunk);
    if (feed->since_baseline)
        enter_chunk(feed, feed->since_baseline, chunk);
}

// Symbols that come later start a frame's list anew, unless that is the last list; so none stays last.
static void name_frames_for_now(struct profile *profile)
{
    size_t count = profile->frame_locations.count;
    vector_for_each(frame, &profile->frames)
        profile_name_by_address(profile, frame);
    if (profile->frame_locations.count != count)
        vector_push(&profile->frame_locations, 0);
}

void feed_advance(struct feed *feed, uint64_t patience_us)
{
    uint64_t type, deadline_us = monotonic_us() + patience_us;
    struct cursor record;
    file_reader_resume(&feed->file);
    while ((feed->is_behind = file_reader_next(&feed->file, &type, &record))) {
        input_read_record(&feed->input, &feed->profile, type, &record);
        if (type == RECORD_CHUNK && !record.failed)
            read_chunk(feed, &record);
        feed->definitions += type == RECORD_FRAMES || type == RECORD_SYMBOLS;
        if (record.failed)
            feed->file.state = FILE_DAMAGED;
        if (type == RECORD_CHUNK && monotonic_us() > deadline_us)
            break;
    }
    name_frames_for_now(&feed->profile);
}

void feed_set_baseline(struct feed *feed)
{
    feed_clear_baseline(feed);
    struct book *book = feed->since_baseline = must_calloc(1, sizeof *book);
    book->first_chunk = feed->input.chunk_count;
    book->start_us = feed->facts->duration_us;
    // An empty chunk gives the curves their start.
    book_start_chunk(book, book->start_us, 0);
    book_end_chunk(book, feed->input.source_names, feed->rss);
}

void feed_clear_baseline(struct feed *feed)
{
    if (feed->since_baseline)
        book_deinit(feed->since_baseline);
    free(feed->since_baseline);
    feed->since_baseline = NULL;
}
