#include "reader/heap/holders/holder_record.h"

void holder_record_init(struct holder_record *record, const struct holders *holders)
{
    *record = (struct holder_record){holders};
    steps_init(&record->used);
}

void holder_record_deinit(struct holder_record *record)
{
    steps_deinit(&record->used);
    table_writer_deinit(&record->buckets);
    table_writer_deinit(&record->holdings);
}

void holder_record_add(struct holder_record *record, uint32_t position, enum reachability reachability)
{
    const struct holders *holders = record->holders;
    const struct steps *steps = &holders->steps;
    const struct position *held = &holders->paths.positions.items[position];
    uint32_t names[MOST_STEPS], count = 0, path = NO_STEPS;
    for (uint32_t at = held->path; at != NO_STEPS; at = steps->list.items[at].parent)
        names[count++] = steps->list.items[at].name;
    while (count)
        path = steps_add_text(&record->used, path, string_pool_get(&steps->names, names[--count]));
    if (path == NO_STEPS)
        path = steps_add_text(&record->used, path,
                              reachability_is_lost(reachability) ? STEP_UNREACHABLE : "[undecided]");
    const char *type = string_pool_get(&steps->names, holders->graph.shapes.items[held->shape].name);
    table_add_row(&record->buckets, (uint64_t[]){path, string_pool_add(&record->used.names, type, SIZE_MAX)},
                  HOLDER_COLUMNS);
}

void holder_record_put(struct holder_record *record, buffer *out)
{
    const struct steps *used = &record->used;
    buffer payload = {0};
    struct table_writer paths = {0};
    put_varint(&payload, used->names.strings.count - 1);
    for (uint32_t name = 1; name < used->names.strings.count; name++)
        put_text(&payload, string_pool_get(&used->names, name));
    for (size_t path = 1; path < used->list.count; path++)
        table_add_row(&paths, (uint64_t[]){used->list.items[path].parent, used->list.items[path].name},
                      PATH_COLUMNS);
    put_table(&payload, &paths);
    put_table(&payload, &record->buckets);
    if (record->holdings.row_count)
        put_table(&payload, &record->holdings);
    put_record(out, RECORD_HOLDERS, &payload);
}
