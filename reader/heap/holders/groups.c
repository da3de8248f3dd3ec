#include "reader/heap/holders/groups.h"

#include "share/util/hash.h"

static bool is_same(const struct group *a, const struct group *b)
{
    return a->reachability == b->reachability && a->type == b->type && a->size == b->size;
}

static uint32_t intern(struct groups *groups, struct id_map *ids, struct group wanted)
{
    for (uint64_t key = hash_pair(wanted.size, (uint64_t)wanted.type << 8 | wanted.reachability);; key++) {
        uint32_t id = id_map_intern(ids, key, (uint32_t)groups->count);
        if (id == groups->count)
            vector_push(groups, wanted);
        if (is_same(&groups->items[id], &wanted))
            return id;
    }
}

void groups_init(struct groups *groups, struct types *types, const uint8_t *reachabilities)
{
    struct id_map ids = {0};
    *groups = (struct groups){.of_block = with_huge_pages(types->of_block)};
    types->of_block = NULL;
    vector_reserve(groups, 1);
    for (uint32_t block = 0; block < types->count; block++) {
        uint32_t *id = &groups->of_block[block];
        *id = intern(groups, &ids, (struct group){reachabilities[block], *id, types->blocks[block].size});
        groups->items[*id].count++;
    }
    types->blocks = NULL;
    id_map_deinit(&ids);
}

void groups_deinit(struct groups *groups)
{
    vector_deinit(groups);
    free(groups->of_block);
}
