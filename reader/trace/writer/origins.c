#include "reader/trace/writer/origins.h"

#include "share/util/hash.h"

void origins_deinit(struct origins *origins)
{
    id_map_deinit(&origins->ids);
    vector_deinit(&origins->groups);
    table_writer_deinit(&origins->unwritten);
}

uint32_t origins_define(struct origins *origins, uint64_t key, const struct origin_facts *facts)
{
    if (origins->count >= TRACE_MAX_ITEMS)
        return ID_NONE;
    uint64_t values[] = {
        [ORIGIN_STACK] = table_delta(&origins->unwritten, ORIGIN_STACK, facts->stack),
        [ORIGIN_THREAD] = facts->thread,
        [ORIGIN_SIZE_CLASS] = facts->size_class,
        [ORIGIN_SOURCE] = facts->source,
        [ORIGIN_IS_REALLOC] = facts->is_realloc,
        [ORIGIN_GROUP] = facts->group,
    };
    table_add_row(&origins->unwritten, values, LENGTH(values));
    while (facts->group && origins->groups.count <= origins->count)
        vector_push(&origins->groups, origins->groups.count == origins->count ? facts->group : FRAME_NONE);
    return id_map_intern(&origins->ids, key, origins->count++);
}

uint32_t origins_intern(struct origins *origins, const struct origin_facts *facts)
{
    uint64_t key = hash_bytes(0, facts, sizeof *facts);
    uint32_t id = id_map_find(&origins->ids, key);
    return id == ID_NONE ? origins_define(origins, key, facts) : id;
}
