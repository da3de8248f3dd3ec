#include "reader/snapshot/trace.h"

#include "reader/trace/snapshot_format.h"
#include "reader/trace/writer/catalogue.h"
#include "reader/trace/writer/file_writer.h"
#include "reader/trace/writer/origins.h"
#include "reader/trace/writer/sums.h"

enum { END_US = 1 };

struct writing {
    buffer records, payload;
    struct table_writer table, stacks;
    struct catalogue catalogue;
    struct id_map stack_ids;
};

static void put_heading(struct writing *writing, const struct census *census,
                        const struct snapshot_request *program, time_t time)
{
    buffer *payload = &writing->payload;
    put_varint(payload, SOURCE_HEAP);
    put_text(payload, "heap");
    put_record(&writing->records, RECORD_SOURCE, payload);
    put_varint(payload, 0);
    put_varint(payload, (uint64_t)time * 1000000);
    put_varint(payload, (uint32_t)program->pid);
    put_varint(payload, true);
    put_counted(payload, program->command, program->command_size);
    put_record(&writing->records, RECORD_IMAGE, payload);
    vector_for_each(note, &census->space->notes) {
        put_varint(payload, 0);
        put_text(payload, *note);
        put_record(&writing->records, RECORD_NOTE, payload);
    }
}

static void put_arenas(struct writing *writing, const struct census *census)
{
    const struct heap *heap = &census->heap;
    put_varint(&writing->payload, census->space->is_live ? SNAPSHOT_KNOWS_RESIDENT : 0);
    put_varint(&writing->payload, census->other_bytes);
    for (size_t i = 0; i < heap->uses.count; i++) {
        const struct arena_use *use = &heap->uses.items[i];
        enum arena_kind kind = i == heap->arenas.count         ? ARENA_MAPPED
                               : heap->arenas.items[i].is_main ? ARENA_MAIN
                                                               : ARENA_THREADS;
        uint64_t row[] = {
            [ARENA_KIND] = kind + 1,
            [ARENA_SYSTEM_BYTES] = use->system_bytes,
            [ARENA_USED_BLOCKS] = use->used_blocks,
            [ARENA_USED_BYTES] = use->used_bytes,
            [ARENA_FREE_BYTES] = use->free_bytes,
            [ARENA_CACHED_BYTES] = use->cached_bytes,
            [ARENA_RESIDENT_BYTES] = use->resident_bytes,
        };
        table_add_row(&writing->table, row, LENGTH(row));
    }
    put_table(&writing->payload, &writing->table);
    for (uint64_t size_class = 1; size_class < SIZE_CLASSES; size_class++) {
        const struct snapshot_sum *sum = &heap->free_by_class[size_class];
        if (sum->blocks)
            table_add_row(&writing->table, (uint64_t[]){size_class, sum->blocks, sum->bytes}, FREE_COLUMNS);
    }
    put_table(&writing->payload, &writing->table);
    put_record(&writing->records, RECORD_SNAPSHOT, &writing->payload);
}

static uint32_t stack_for(struct writing *writing, const struct census *census, const struct group *group)
{
    struct group_frames frames;
    uint32_t stack = STACK_EMPTY;
    census_frames(census, group, &frames);
    for (size_t i = 0; i < frames.count; i++) {
        uint32_t frame = catalogue_frame_of_text(&writing->catalogue, FRAME_GROUP, frames.names[i], "", 0);
        uint32_t parent = stack, fresh = PREDEFINED_STACKS + (uint32_t)writing->stack_ids.count;
        stack = id_map_intern(&writing->stack_ids, (uint64_t)parent << 32 | frame, fresh);
        if (stack == fresh)
            table_add_row(&writing->stacks, (uint64_t[]){stack - parent, frame}, STACK_COLUMNS);
    }
    return stack;
}

static void put_groups(struct writing *writing, const struct census *census, uint64_t rss)
{
    struct origins origins = {0};
    struct sums sums;
    sums_init(&sums);
    vector_for_each(group, &census->groups) {
        struct origin_facts facts = {stack_for(writing, census, group),
                                     .size_class = size_class_of(group->size)};
        uint32_t origin = origins_intern(&origins, &facts);
        sums_add_birth(&sums, origin, group->count, group->count * group->size, 0);
        for (uint64_t i = 0; i < group->count && fate_is_lost(group->fate); i++)
            sums_add_lost(&sums, origin, group->size, 0,
                          group->fate == FATE_LOST_INDIRECTLY ? MANNER_LOST_INDIRECTLY : MANNER_LOST);
    }
    catalogue_flush(&writing->catalogue, &writing->records);
    put_table_record(&writing->records, RECORD_STACKS, &writing->stacks);
    put_table_record(&writing->records, RECORD_ORIGINS, &origins.unwritten);
    put_varint(&writing->payload, END_US);
    table_add_row(&writing->table, (uint64_t[]){READING_RSS, rss}, READING_COLUMNS);
    table_add_row(&writing->table, (uint64_t[]){READING_LIVE_BYTES + SOURCE_HEAP, sums.live_bytes},
                  READING_COLUMNS);
    // Not for a partial heap, on which a gate must not pass.
    if (!census->is_partial)
        table_add_row(&writing->table, (uint64_t[]){READING_SCANNED, true}, READING_COLUMNS);
    put_table(&writing->payload, &writing->table);
    sums_end_chunk(&sums, SOURCE_HEAP, &writing->payload, END_US);
    put_record(&writing->records, RECORD_CHUNK, &writing->payload);
    sums_deinit(&sums);
    origins_deinit(&origins);
}

int snapshot_trace_write(const struct census *census, const struct snapshot_request *program, time_t time,
                         int fd)
{
    struct writing writing = {0};
    struct file_writer writer;
    catalogue_init(&writing.catalogue, (struct catalogue_listener){0});
    put_heading(&writing, census, program, time);
    put_arenas(&writing, census);
    put_groups(&writing, census, program->rss);
    put_varint(&writing.payload, census->is_partial ? END_SNAPSHOT_PARTIAL : END_SNAPSHOT);
    put_varint(&writing.payload, 0);
    put_record(&writing.records, RECORD_END, &writing.payload);
    if (file_writer_init(&writer, fd) == 0)
        file_writer_submit(&writer, &writing.records);
    vector_deinit(&writing.records);
    vector_deinit(&writing.payload);
    table_writer_deinit(&writing.table);
    table_writer_deinit(&writing.stacks);
    catalogue_deinit(&writing.catalogue);
    id_map_deinit(&writing.stack_ids);
    return file_writer_deinit(&writer);
}
