#include "reader/snapshot/trace.h"

#include "reader/heap/holders/holder_record.h"
#include "reader/heap/holders/lost_holders.h"
#include "reader/trace/writer/file_writer.h"
#include "reader/trace/writer/records.h"

enum { END_US = 1 };

// The blocks of one group at one position among the holders.
struct held_group {
    uint32_t group, position;
    uint64_t count;
};

struct snapshot_buckets {
    const struct heap_profile *profile;
    VECTOR(struct held_group) list;
    struct id_map ids;
};

static uint64_t bucket_key(const struct heap_profile *profile, uint32_t block)
{
    return (uint64_t)profile->groups.of_block[block] << 32 | profile->holders.paths.position_of[block];
}

static void snapshot_buckets_init(struct snapshot_buckets *buckets, const struct heap_profile *profile)
{
    *buckets = (struct snapshot_buckets){profile};
    for (uint32_t block = 0; block < profile->heap.block_count; block++) {
        uint64_t key = bucket_key(profile, block);
        uint32_t id = id_map_intern(&buckets->ids, key, (uint32_t)buckets->list.count);
        if (id == buckets->list.count)
            vector_push(&buckets->list, (struct held_group){(uint32_t)(key >> 32), (uint32_t)key});
        buckets->list.items[id].count++;
    }
}

static void snapshot_buckets_deinit(struct snapshot_buckets *buckets)
{
    vector_deinit(&buckets->list);
    id_map_deinit(&buckets->ids);
}

static void put_snapshot_record(buffer *out, const struct heap_profile *profile)
{
    const struct heap *heap = &profile->heap;
    buffer payload = {0};
    struct table_writer table = {0};
    put_varint(&payload, profile->space->is_running ? SNAPSHOT_IS_APPROXIMATE
                         : profile->space->is_live  ? SNAPSHOT_KNOWS_RESIDENT
                                                    : 0);
    put_varint(&payload, profile->other_bytes);
    vector_for_each(arena, &heap->arenas) {
        uint64_t row[] = {
            [ARENA_KIND] = arena->kind + 1,
            [ARENA_SYSTEM_BYTES] = arena->system_bytes,
            [ARENA_USED_BLOCKS] = arena->used_blocks,
            [ARENA_USED_BYTES] = arena->used_bytes,
            [ARENA_FREE_BYTES] = arena->free_bytes,
            [ARENA_CACHED_BYTES] = arena->cached_bytes,
            [ARENA_RESIDENT_BYTES] = arena->resident_bytes,
        };
        table_add_row(&table, row, LENGTH(row));
    }
    put_table(&payload, &table);
    for (uint64_t size_class = 1; size_class < SIZE_CLASSES; size_class++) {
        const struct snapshot_sum *sum = &heap->free_by_class[size_class];
        if (sum->blocks)
            table_add_row(&table, (uint64_t[]){size_class, sum->blocks, sum->bytes}, FREE_CLASS_COLUMNS);
    }
    put_table(&payload, &table);
    put_record(out, RECORD_SNAPSHOT, &payload);
}

static void put_groups_record(buffer *out, const struct snapshot_buckets *buckets)
{
    const struct heap_profile *profile = buckets->profile;
    const struct string_pool *types = &profile->types.names;
    struct table_writer table = {0};
    vector_for_each(bucket, &buckets->list) {
        const struct group *group = &profile->groups.items[bucket->group];
        table_add_row(&table, (uint64_t[]){group->reachability, group->type, group->size, bucket->count},
                      GROUP_COLUMNS);
    }
    put_texts_record(out, RECORD_SNAPSHOT_GROUPS, (const char *const *)types->strings.items + 1,
                     types->strings.count - 1, &table);
}

static struct traced_block describe(const void *context, uint32_t block)
{
    const struct snapshot_buckets *buckets = context;
    const struct heap_profile *profile = buckets->profile;
    return (struct traced_block){id_map_find(&buckets->ids, bucket_key(profile, block)),
                                 group_of(&profile->groups, block)->size, END_US};
}

static void put_lost_holders_record(buffer *out, const struct snapshot_buckets *buckets)
{
    buffer payload = {0};
    lost_holders_put(&payload, &buckets->profile->reach.graph, describe, buckets);
    put_record(out, RECORD_LOST_HOLDERS, &payload);
}

static void put_holders_record(buffer *out, const struct snapshot_buckets *buckets)
{
    const struct heap_profile *profile = buckets->profile;
    AUTO(holder_record) record;
    holder_record_init(&record, &profile->holders);
    vector_for_each(bucket, &buckets->list)
        holder_record_add(&record, bucket->position, profile->groups.items[bucket->group].reachability);
    holder_record_put(&record, out);
}

// The chunk allocates each bucket's blocks, so that a snapshot is summed like any other trace.
static void put_chunk(buffer *out, const struct snapshot_buckets *buckets, uint64_t rss)
{
    const struct heap_profile *profile = buckets->profile;
    struct table_writer metrics = {0};
    struct sums sums;
    sums_init(&sums);
    for (uint32_t bucket = 0; bucket < buckets->list.count; bucket++) {
        const struct group *group = &profile->groups.items[buckets->list.items[bucket].group];
        uint64_t count = buckets->list.items[bucket].count;
        sums_add_alloc(&sums, bucket, count, count * group->size, 0);
        for (uint64_t i = 0; i < count && reachability_is_lost(group->reachability); i++)
            sums_add_lost(&sums, bucket, group->size, 0,
                          group->reachability == REACH_LOST_INDIRECTLY ? REASON_LOST_INDIRECTLY
                                                                       : REASON_LOST);
    }
    table_add_row(&metrics, (uint64_t[]){METRIC_RSS, rss}, METRIC_COLUMNS);
    table_add_row(&metrics, (uint64_t[]){METRIC_LIVE_BYTES + SOURCE_HEAP, sums.live_bytes}, METRIC_COLUMNS);
    // A partial heap does not count as scanned, so that a check for leaks cannot pass on it.
    if (!profile->is_partial && profile->finds_lost)
        table_add_row(&metrics, (uint64_t[]){METRIC_SCANNED, true}, METRIC_COLUMNS);
    put_chunk_record(out, END_US, &metrics, (struct sums *[MAX_SOURCES]){[SOURCE_HEAP] = &sums});
    sums_deinit(&sums);
}

int snapshot_trace_write(const struct heap_profile *profile, const struct snapshot_request *program,
                         uint64_t time_us, int fd)
{
    AUTO_FREE buffer records = {0};
    struct file_writer writer;
    AUTO(snapshot_buckets) buckets;
    snapshot_buckets_init(&buckets, profile);
    put_source_record(&records, SOURCE_HEAP, "heap");
    put_image_record(&records, &(struct image_record){0, time_us, (uint32_t)program->pid, true,
                                                      program->command, program->command_size});
    vector_for_each(note, &profile->space->notes)
        put_annotation_record(&records, RECORD_NOTE, 0, note->text);
    put_snapshot_record(&records, profile);
    put_groups_record(&records, &buckets);
    put_lost_holders_record(&records, &buckets);
    put_holders_record(&records, &buckets);
    put_chunk(&records, &buckets, program->rss);
    put_end_record(&records, profile->is_partial ? END_SNAPSHOT_PARTIAL : END_SNAPSHOT, 0);
    if (file_writer_init_version(&writer, fd, SNAPSHOT_VERSION) == 0)
        file_writer_submit(&writer, &records);
    return file_writer_deinit(&writer);
}
