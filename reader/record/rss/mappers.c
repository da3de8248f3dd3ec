#include "reader/record/rss/mappers.h"

static struct mapper *mapper_of(struct mappers *mappers, uint32_t bucket)
{
    uint32_t index = id_map_intern(&mappers->by_bucket, bucket, (uint32_t)mappers->list.count);
    if (index == mappers->list.count)
        vector_push(&mappers->list, (struct mapper){bucket});
    return &mappers->list.items[index];
}

void mappers_update(struct mappers *mappers, const struct rss_scan *scan)
{
    enum { NOTABLE_BYTES = 256 << 10 };
    uint64_t unseen = scan->breakdown[BREAKDOWN_OWN_MAPPINGS], most = NOTABLE_BYTES;
    vector_for_each(mapper, &mappers->list)
        mapper->bytes = 0;
    vector_for_each(known, &scan->known) {
        if (known->own_bytes)
            mapper_of(mappers, known->bucket)->bytes += known->own_bytes;
        unseen -= MINIMUM(known->own_bytes, unseen);
    }
    mapper_of(mappers, ID_NONE)->bytes += unseen;
    // The checkpoints are at powers of two, so the older one leaves out the first quarter to half of the
    // time. When nothing has grown since then, the earlier leader stays.
    mappers->scans++;
    vector_for_each(mapper, &mappers->list) {
        if (!(mappers->scans & (mappers->scans - 1))) {
            mapper->checkpoints[0] = mappers->scans == 1 ? mapper->bytes : mapper->checkpoints[1];
            mapper->checkpoints[1] = mapper->bytes;
        }
        if (mapper->bytes > mapper->checkpoints[0] + most) {
            most = mapper->bytes - mapper->checkpoints[0];
            mappers->leader = mapper->bucket == ID_NONE ? 0 : mapper->bucket + 1;
        }
    }
}
