#include "reader/trace/writer/summary.h"

void summary_add_births(struct summary *summary, uint64_t source, const struct chunk_part *part)
{
    struct summed_source *sums = &summary->sources[source];
    vector_for_each(birth, &part->births) {
        while (unlikely(birth->origin >= sums->origins.count))
            vector_push(&sums->origins, (struct summed_origin){0});
        struct summed_origin *origin = &sums->origins.items[birth->origin];
        origin->count += birth->count;
        origin->bytes += birth->bytes;
        if (!origin->own_death)
            continue;
        machine_prefetch(&sums->deaths.items[origin->own_death - 1].birth);
        machine_prefetch(&sums->deaths.items[origin->own_death - 1].most_collections);
    }
}

static struct death_entry *row_for(struct summed_source *sums, const struct death_entry *death)
{
    struct summed_origin *origin = &sums->origins.items[death->birth];
    if (!death->age && origin->own_death && is_same_death(&sums->deaths.items[origin->own_death - 1], death))
        return &sums->deaths.items[origin->own_death - 1];
    uint32_t fresh = (uint32_t)sums->deaths.count;
    uint32_t id = death_intern(&sums->death_ids, sums->deaths.items, death, fresh);
    if (id == fresh) {
        vector_push(&sums->deaths, empty_death_like(death));
        origin->death_count++;
    }
    origin->own_death = death->age ? origin->own_death : id + 1;
    return &sums->deaths.items[id];
}

void summary_add_death(struct summary *summary, uint64_t source, const struct death_entry *death)
{
    death_add(row_for(&summary->sources[source], death), death);
}

// The deaths' rows, by origin. That order compresses better, and spares a reader's cache.
static uint32_t *sorted_deaths(const struct summed_source *sums)
{
    AUTO_FREE uint32_t *next = must_calloc(sums->origins.count, sizeof *next);
    uint32_t *order = must_calloc(sums->deaths.count, sizeof *order);
    for (size_t id = 1; id < sums->origins.count; id++)
        next[id] = next[id - 1] + sums->origins.items[id - 1].death_count;
    for (uint32_t i = 0; i < sums->deaths.count; i++)
        order[next[sums->deaths.items[i].birth]++] = i;
    return order;
}

static void put_tables(const struct summed_source *sums, buffer *out)
{
    struct table_writer births = {0}, deaths = {0};
    AUTO_FREE uint32_t *order = sorted_deaths(sums);
    const uint32_t *next = order;
    for (size_t id = 0; id < sums->origins.count; id++) {
        const struct summed_origin *origin = &sums->origins.items[id];
        if (!origin->count && !origin->bytes && !origin->death_count)
            continue;
        for (const uint32_t *end = next + origin->death_count; next < end; next++) {
            const struct death_entry *death = &sums->deaths.items[*next];
            uint64_t row[DEATH_COLUMNS] = {table_delta(&deaths, DEATH_ROW, births.row_count)};
            death_to_row(death, origin->count, origin->bytes, row);
            table_add_row(&deaths, row, DEATH_COLUMNS);
        }
        uint64_t row[] = {table_delta(&births, BIRTH_ORIGIN, id), origin->count, origin->bytes};
        table_add_row(&births, row, LENGTH(row));
    }
    put_table(out, &births);
    put_table(out, &deaths);
    table_writer_deinit(&births);
    table_writer_deinit(&deaths);
}

void summary_put(struct summary *summary, buffer *out)
{
    for (unsigned source = 0; source < MAX_SOURCES; source++) {
        struct summed_source *sums = &summary->sources[source];
        if (!sums->origins.count)
            continue;
        put_varint(out, source);
        put_varint(out, 0); // the course tells of peaks
        put_tables(sums, out);
        vector_deinit(&sums->origins);
        vector_deinit(&sums->deaths);
        id_map_deinit(&sums->death_ids);
    }
}
