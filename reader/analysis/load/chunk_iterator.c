#include "reader/analysis/load/chunk_iterator.h"

struct cursor iterator_read_summary(struct chunk_iterator *iterator, const struct read_step *read_step)
{
    struct cursor summary;
    uint64_t offset =
        iterator->input->segments.items[read_step_end(read_step) - 1].summaries[read_step->level].place;
    return index_read_part(&iterator->file, offset, RECORD_SUMMARY, &summary)
               ? summary
               : (struct cursor){.failed = true};
}

void iterator_seek_chunks(struct chunk_iterator *iterator, uint64_t segment)
{
    file_reader_seek(&iterator->file, segment ? iterator->input->segments.items[segment - 1].end_offset : 0);
}

struct cursor iterator_read_chunk(struct chunk_iterator *iterator)
{
    struct cursor record;
    for (uint64_t type; file_reader_next(&iterator->file, &type, &record);) {
        if (type == RECORD_CHUNK)
            return record;
    }
    return (struct cursor){.failed = true};
}

static uint64_t end_of_late_frees(const struct chunk_iterator *iterator)
{
    const struct read_step *read_step = &iterator->read_step;
    if (read_step->kind == READ_LATE_FREES)
        return iterator->first_counted + iterator->counted;
    // A summary gives the time of an allocation only to within the summary's own length.
    uint64_t length = segments_at_level(read_step->level) * SEGMENT_CHUNKS;
    return read_step->kind == READ_SUMMARY ? ROUND_UP(iterator->first_counted, length) : 0;
}

static void begin_segment(struct chunk_iterator *iterator, uint64_t segment)
{
    const struct input *input = iterator->input;
    if (segment == input->segments.count)
        iterator->read_step = (struct read_step){READ_CHUNKS, 0, segment};
    else if (!segment || segment == read_step_end(&iterator->read_step))
        iterator->read_step = plan_step_at(input, iterator->window,
                                           iterator->reads_every_chunk ? 0 : iterator->resolution, segment);
    iterator->late_frees_end = end_of_late_frees(iterator);
    if (iterator->read_step.kind == READ_CHUNKS)
        iterator_seek_chunks(iterator, segment);
    else
        series_reader_open(&iterator->series, &iterator->file, &input->segments.items[segment],
                           input->counted_source, iterator->late_frees_end);
}

static bool fits_index(const struct chunk_iterator *iterator)
{
    const struct input *input = iterator->input;
    uint64_t segment = iterator->index / SEGMENT_CHUNKS;
    if (segment >= input->segments.count)
        return true;
    uint64_t end_us = input->facts->offset_us + input->segments.items[segment].end_us;
    return iterator->end_us >= iterator->start_us &&
           ((iterator->index + 1) % SEGMENT_CHUNKS ? iterator->end_us <= end_us : iterator->end_us == end_us);
}

static void stop_at_damage(struct chunk_iterator *iterator)
{
    struct input *input = iterator->input;
    iterator->has_chunk = false;
    input->has_bad_index |= input->segments.count != 0;
    input->facts->file_state = FILE_DAMAGED;
    input->facts->sound_bytes = iterator->file.frame_offset;
}

static void fetch(struct chunk_iterator *iterator, struct progress *progress)
{
    const struct input *input = iterator->input;
    iterator->start_us = iterator->end_us;
    // The file may have grown since the first pass.
    iterator->has_chunk =
        iterator->index < input->chunk_count && !window_is_over(iterator->window, iterator->start_us);
    if (!iterator->has_chunk)
        return;
    if (iterator->index % SEGMENT_CHUNKS == 0 && iterator->index / SEGMENT_CHUNKS <= input->segments.count)
        begin_segment(iterator, iterator->index / SEGMENT_CHUNKS);
    bool is_from_index = iterator->read_step.kind != READ_CHUNKS;
    iterator->chunk = is_from_index ? series_reader_next(&iterator->series) : iterator_read_chunk(iterator);
    iterator->end_us =
        (is_from_index ? iterator->start_us : input->facts->offset_us) + cursor_varint(&iterator->chunk);
    if (iterator->chunk.failed || !fits_index(iterator))
        stop_at_damage(iterator);
    if (iterator->file.offset > iterator->reported_offset) {
        progress_advance(progress, iterator->file.offset - iterator->reported_offset);
        iterator->reported_offset = iterator->file.offset;
    }
}

static void save_memory(struct chunk_iterator *iterator)
{
    bool is_in_frame = iterator->has_chunk && iterator->read_step.kind == READ_CHUNKS;
    if (!iterator->has_chunk) {
        series_reader_deinit(&iterator->series);
        iterator->series = (struct series_reader){0};
    }
    if (iterator->saves_memory || !iterator->has_chunk)
        file_reader_shrink(&iterator->file, is_in_frame ? &iterator->chunk : NULL);
}

void iterator_init(struct chunk_iterator *iterator, struct progress *progress)
{
    struct error unchanged;
    iterator->end_us = iterator->input->facts->offset_us;
    if (file_reader_init_mapped(&iterator->file, iterator->input->source->fd,
                                iterator->input->source->mapping, &unchanged))
        fetch(iterator, progress);
    save_memory(iterator);
}

void iterator_deinit(struct chunk_iterator *iterator)
{
    file_reader_deinit(&iterator->file);
    series_reader_deinit(&iterator->series);
    vector_deinit(&iterator->chunk_ends);
    free(iterator->held);
}

void iterator_advance(struct chunk_iterator *iterator, struct progress *progress)
{
    iterator->index++;
    if (iterator->chunk.failed || iterator->series.is_damaged)
        stop_at_damage(iterator);
    else
        fetch(iterator, progress);
    save_memory(iterator);
}

uint64_t iterator_step_end(const struct chunk_iterator *iterator)
{
    const struct input *input = iterator->input;
    uint64_t segment = iterator->index / SEGMENT_CHUNKS;
    if (!iterator_is_in_long_step(iterator, iterator->index))
        return iterator->end_us;
    // The resolution is a power of two.
    uint64_t last = MINIMUM(segment | (iterator->resolution - 1), input->segments.count - 1);
    return MAXIMUM(
        MINIMUM(input->facts->offset_us + input->segments.items[last].end_us, iterator->window->end_us),
        iterator->end_us);
}

uint64_t iterator_time_of(const struct chunk_iterator *iterator, uint64_t chunk)
{
    const struct input *input = iterator->input;
    if (iterator_is_in_long_step(iterator, chunk))
        return MINIMUM(input->facts->offset_us + input->segments.items[chunk / SEGMENT_CHUNKS].end_us,
                       iterator->end_us);
    return iterator->chunk_ends.items[iterator->chunk_ends.count - 1 - (iterator->index - chunk)];
}
