#include "reader/trace/writer/buckets.h"

#include "share/util/hash.h"

void buckets_deinit(struct buckets *buckets)
{
    id_map_deinit(&buckets->ids);
    vector_deinit(&buckets->groups);
    table_writer_deinit(&buckets->pending);
}

uint32_t buckets_define(struct buckets *buckets, uint64_t key, const struct bucket_fields *fields)
{
    if (buckets->count >= TRACE_MAX_ITEMS)
        return ID_NONE;
    uint64_t values[] = {
        [BUCKET_STACK] = table_delta(&buckets->pending, BUCKET_STACK, fields->stack),
        [BUCKET_THREAD] = fields->thread,
        [BUCKET_SIZE_CLASS] = fields->size_class,
        [BUCKET_SOURCE] = fields->source,
        [BUCKET_IS_REALLOC] = fields->is_realloc,
        [BUCKET_GROUP] = fields->group,
    };
    table_add_row(&buckets->pending, values, LENGTH(values));
    while (fields->group && buckets->groups.count <= buckets->count)
        vector_push(&buckets->groups, buckets->groups.count == buckets->count ? fields->group : FRAME_NONE);
    return id_map_intern(&buckets->ids, key, buckets->count++);
}

uint32_t buckets_intern(struct buckets *buckets, const struct bucket_fields *fields)
{
    uint64_t key = hash_bytes(0, fields, sizeof *fields);
    uint32_t id = id_map_find(&buckets->ids, key);
    return id == ID_NONE ? buckets_define(buckets, key, fields) : id;
}
