#include "reader/record/rss/readings.h"

void readings_set(struct readings *readings, unsigned kind, uint64_t value)
{
    if (value != readings->written[kind])
        table_add_row(&readings->table, (uint64_t[]){kind, value}, READING_COLUMNS);
    readings->written[kind] = value;
}

void readings_take_from(struct readings *readings, const struct events *events)
{
    const struct ledger *heap = &events->ledger;
    readings_set(readings, READING_OLDER_FREES, heap->older_frees);
    readings_set(readings, READING_COLLECTIONS,
                 heap->sums.collections.count ? vector_last(&heap->sums.collections)->runs : 0);
    readings_set(readings, READING_LIVE_BYTES + SOURCE_HEAP, heap->sums.live_bytes);
    for (enum source id = 0; id < MAX_SOURCES; id++) {
        const struct layer *layer = events->layers.by_id[id];
        if (layer) {
            readings_set(readings, READING_LIVE_BYTES + id, layer->ledger.sums.live_bytes);
            readings_set(readings, READING_OWN_TOTAL + id, layer->own_total);
        }
    }
}
