#include "reader/record/sources/layers.h"

#include "reader/trace/writer/records.h"
#include "share/util/text.h"

#include <stdio.h>

static const char *const built_in_names[BUILT_IN_SOURCES] = {SOURCE_NAMES};

static struct layer *add_layer(struct layers *layers, enum source id, const char *name)
{
    struct layer *layer = layers->by_id[id] = must_calloc(1, sizeof *layer);
    layer->id = id;
    snprintf(layer->name, sizeof layer->name, "%s", name);
    tracker_init(&layer->tracker);
    layer->tracker.sample_interval = id > SOURCE_FAULTS ? layers->sample_interval : 0;
    pools_init(&layer->pools);
    if (source_is_from_kernel(id))
        return layer;
    if (!layers->combined) {
        layers->combined = combined_new(&layers->heap->sums, layers->sample_interval);
        tracker_join(layers->heap, layers->combined, SOURCE_HEAP);
    }
    tracker_join(&layer->tracker, layers->combined, id);
    return layer;
}

#define layers_for_each(layer, layers) \
    for (struct layer **place_ = (layers)->by_id, *(layer); place_ < (layers)->by_id + MAX_SOURCES; \
         place_++) \
        if (((layer) = *place_))

void layers_deinit(struct layers *layers)
{
    layers_for_each(layer, layers) {
        tracker_deinit(&layer->tracker);
        pools_deinit(&layer->pools);
        free(layer);
    }
    combined_free(layers->combined);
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
    bool is_taken = !*name || text_equal(name, SOURCE_ALL_NAME);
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

void layers_free_all(struct layers *layers, struct free_info info)
{
    layers_for_each(layer, layers) {
        tracker_free_all(&layer->tracker, info);
        pools_deinit(&layer->pools);
        pools_init(&layer->pools);
        layer->own_total = 0;
    }
    for (enum source number = FIRST_POOL_SOURCE; number < MAX_SOURCES; number++)
        layers->by_number[number] = NULL;
}

void layers_put_definitions(struct layers *layers, buffer *out)
{
    if (layers->combined && !(layers->written >> SOURCE_ALL & 1)) {
        put_source_record(out, (enum source)SOURCE_ALL, SOURCE_ALL_NAME);
        layers->written |= (uint64_t)1 << SOURCE_ALL;
    }
    layers_for_each(layer, layers) {
        if (!(layers->written >> layer->id & 1))
            put_source_record(out, layer->id, layer->name);
        layers->written |= (uint64_t)1 << layer->id;
    }
}

void layer_allocate(struct layer *layer, uint32_t bucket, uint64_t address, uint64_t size, uint64_t pool,
                    uint64_t now_us)
{
    if (layer->pools.list.count)
        pools_leave(&layer->pools, address);
    tracker_allocate(&layer->tracker, bucket, address, size, now_us);
    if (pool)
        pools_enter(&layer->pools, pool, address);
}

uint64_t layer_free(struct layer *layer, uint64_t address, struct free_info info)
{
    tracker_free(&layer->tracker, address, info);
    return layer->pools.list.count ? pools_leave(&layer->pools, address) : 0;
}

void layer_reset(struct layer *layer, uint64_t pool, uint64_t now_us)
{
    for (uint64_t block; (block = pools_take_member(&layer->pools, pool));)
        tracker_free(&layer->tracker, block, (struct free_info){now_us, .reason = REASON_RESET});
}
