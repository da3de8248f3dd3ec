#include "reader/record/sources/layers.h"

#include "share/util/text.h"

#include <stdio.h>

static const char *const built_in_names[BUILT_IN_SOURCES] = {SOURCE_NAMES};

static struct layer *add_layer(struct layers *layers, enum source id, const char *name)
{
    struct layer *layer = layers->by_id[id] = must_calloc(1, sizeof *layer);
    layer->id = id;
    snprintf(layer->name, sizeof layer->name, "%s", name);
    ledger_init(&layer->ledger);
    layer->ledger.sample_interval = id > SOURCE_FAULTS ? layers->sample_interval : 0;
    pools_init(&layer->pools);
    return layer;
}

#define layers_for_each(layer, layers) \
    for (struct layer **place_ = (layers)->by_id, *(layer); place_ < (layers)->by_id + MAX_SOURCES; \
         place_++) \
        if (((layer) = *place_))

void layers_deinit(struct layers *layers)
{
    layers_for_each(layer, layers) {
        ledger_deinit(&layer->ledger);
        pools_deinit(&layer->pools);
        free(layer);
    }
}

struct layer *layers_find(struct layers *layers, uint64_t number)
{
    if (number >= MAX_SOURCES || number == SOURCE_HEAP)
        return NULL;
    if (unlikely(!layers->by_number[number]) && number < BUILT_IN_SOURCES)
        layers->by_number[number] = add_layer(layers, number, built_in_names[number]);
    return layers->by_number[number];
}

bool layers_name(struct layers *layers, uint64_t number, const char *name)
{
    if (number < FIRST_POOL_SOURCE || number >= MAX_SOURCES)
        return false;
    // Reports find a source by its name, which therefore must not be empty or built in.
    bool is_taken = !*name;
    for (size_t i = 0; i < BUILT_IN_SOURCES; i++)
        is_taken |= text_equal(name, built_in_names[i]);
    AUTO_FREE char *own = must_asprintf("%.*s%s", SOURCE_NAME_SIZE - 1, name, is_taken ? "-pool" : "");
    enum source id = FIRST_POOL_SOURCE;
    while (id < MAX_SOURCES && layers->by_id[id] && !text_equal(layers->by_id[id]->name, own))
        id++;
    if (id < MAX_SOURCES)
        layers->by_number[number] = layers->by_id[id] ? layers->by_id[id] : add_layer(layers, id, own);
    return id < MAX_SOURCES;
}

void layers_release_all(struct layers *layers, struct release release)
{
    layers_for_each(layer, layers) {
        ledger_release_all(&layer->ledger, release);
        pools_deinit(&layer->pools);
        pools_init(&layer->pools);
        layer->own_total = 0;
    }
    for (enum source number = FIRST_POOL_SOURCE; number < MAX_SOURCES; number++)
        layers->by_number[number] = NULL;
}

void layers_put_definitions(struct layers *layers, buffer *out)
{
    layers_for_each(layer, layers) {
        if (!(layers->written >> layer->id & 1))
            put_source_record(out, layer->id, layer->name);
        layers->written |= (uint64_t)1 << layer->id;
    }
}

void layers_end_chunk(struct layers *layers, buffer *out, uint64_t next_start_us)
{
    layers_for_each(layer, layers)
        sums_end_chunk(&layer->ledger.sums, layer->id, out, next_start_us);
}

void layer_allocate(struct layer *layer, uint32_t origin, uint64_t address, uint64_t size, uint64_t pool,
                    uint64_t now_us)
{
    if (layer->pools.list.count)
        pools_leave(&layer->pools, address);
    ledger_allocate(&layer->ledger, origin, address, size, now_us);
    if (pool)
        pools_enter(&layer->pools, pool, address);
}

uint64_t layer_free(struct layer *layer, uint64_t address, struct release release)
{
    ledger_free(&layer->ledger, address, release);
    return layer->pools.list.count ? pools_leave(&layer->pools, address) : 0;
}

void layer_reset(struct layer *layer, uint64_t pool, uint64_t now_us)
{
    for (uint64_t block; (block = pools_take_member(&layer->pools, pool));)
        ledger_free(&layer->ledger, block, (struct release){now_us, .manner = MANNER_RESET});
}
