#include "reader/record/events/metrics.h"

void metrics_set(struct metrics *metrics, unsigned kind, uint64_t value)
{
    if (value != metrics->written[kind])
        table_add_row(&metrics->table, (uint64_t[]){kind, value}, METRIC_COLUMNS);
    metrics->written[kind] = value;
}

void metrics_take_from(struct metrics *metrics, const struct events *events)
{
    const struct tracker *heap = &events->tracker;
    metrics_set(metrics, METRIC_OLDER_FREES, heap->older_frees);
    metrics_set(metrics, METRIC_COLLECTIONS,
                heap->sums.collections.count ? vector_last(&heap->sums.collections)->runs : 0);
    metrics_set(metrics, METRIC_LIVE_BYTES + SOURCE_HEAP, heap->sums.live_bytes);
    if (events->layers.combined) {
        metrics_set(metrics, METRIC_LIVE_BYTES + SOURCE_ALL,
                    combined_sums(events->layers.combined)->live_bytes);
        metrics_set(metrics, METRIC_OLDER_LAYER_FREES + SOURCE_ALL, events->layers.combined->older_frees);
    }
    for (enum source id = 0; id < MAX_SOURCES; id++) {
        const struct layer *layer = events->layers.by_id[id];
        if (layer) {
            metrics_set(metrics, METRIC_LIVE_BYTES + id, layer->tracker.sums.live_bytes);
            metrics_set(metrics, METRIC_OWN_TOTAL + id, layer->own_total);
            metrics_set(metrics, METRIC_OLDER_LAYER_FREES + id, layer->tracker.older_frees);
        }
    }
}
