#include "reader/trace/rewrite/definitions.h"

#include "reader/trace/table_reader.h"

void definitions_init(struct definitions *definitions)
{
    *definitions = (struct definitions){0};
    string_pool_init(&definitions->texts);
    vector_push(&definitions->modules, (struct old_module){MODULE_NONE});
    for (uint32_t id = 0; id < PREDEFINED_FRAMES; id++) {
        vector_push(&definitions->frames, (struct old_frame){id});
        vector_push(&definitions->stacks, (struct old_stack){id});
    }
}

void definitions_deinit(struct definitions *definitions)
{
    string_pool_deinit(&definitions->texts);
    vector_deinit(&definitions->modules);
    vector_deinit(&definitions->locations);
    vector_deinit(&definitions->frames);
    vector_deinit(&definitions->stacks);
    vector_deinit(&definitions->threads);
    id_map_deinit(&definitions->thread_indexes);
    vector_deinit(&definitions->buckets);
    vector_deinit(&definitions->named_frames);
    vector_deinit(&definitions->named_threads);
}

void definitions_forget_ids(struct definitions *definitions)
{
    for (size_t i = PREDEFINED_MODULES; i < definitions->modules.count; i++)
        definitions->modules.items[i].id = ID_NONE;
    for (size_t i = PREDEFINED_FRAMES; i < definitions->frames.count; i++)
        definitions->frames.items[i].id = ID_NONE;
    for (size_t i = PREDEFINED_STACKS; i < definitions->stacks.count; i++)
        definitions->stacks.items[i].id = ID_NONE;
    vector_for_each(thread, &definitions->threads)
        thread->id = ID_NONE;
    vector_for_each(bucket, &definitions->buckets)
        bucket->id = ID_NONE;
}

static uint32_t read_text(struct definitions *definitions, struct cursor *record)
{
    struct cursor text = cursor_counted(record);
    return cursor_left(&text)
               ? string_pool_add(&definitions->texts, (const char *)text.at, cursor_left(&text))
               : 0;
}

static void read_source(struct definitions *definitions, struct cursor *record)
{
    uint64_t id = cursor_varint(record);
    if (id < MAX_SOURCES)
        definitions->source_names[id] = read_text(definitions, record);
}

static void read_module(struct definitions *definitions, struct cursor *record)
{
    uint32_t path = read_text(definitions, record);
    vector_push(&definitions->modules,
                (struct old_module){ID_NONE, path, build_id_from(cursor_counted(record))});
}

static void read_frames(struct definitions *definitions, struct cursor *record)
{
    struct table_reader table = table_read(record);
    for (uint64_t row[FRAME_COLUMNS]; table_next_row(&table, row, FRAME_COLUMNS);) {
        if (row[FRAME_MODULE] >= definitions->modules.count || row[FRAME_KIND] >= FRAME_KINDS ||
            definitions->frames.count >= TRACE_MAX_ITEMS)
            cursor_fail(record);
        else
            vector_push(&definitions->frames,
                        (struct old_frame){ID_NONE, (uint32_t)row[FRAME_MODULE], (uint32_t)row[FRAME_KIND],
                                           .offset = table_undelta(&table, FRAME_OFFSET, row)});
    }
}

static void read_symbols(struct definitions *definitions, struct cursor *record)
{
    AUTO_FREE VECTOR(uint32_t) texts = {0};
    vector_push(&texts, 0);
    for (uint64_t count = cursor_varint(record); count && !record->failed; count--)
        vector_push(&texts, read_text(definitions, record));
    struct table_reader table = table_read(record);
    for (uint64_t row[SYMBOL_COLUMNS], previous = FRAME_NONE; table_next_row(&table, row, SYMBOL_COLUMNS);) {
        uint64_t id = table_undelta(&table, SYMBOL_FRAME, row);
        if (id < PREDEFINED_FRAMES || id >= definitions->frames.count ||
            row[SYMBOL_FUNCTION] >= texts.count || row[SYMBOL_FILE] >= texts.count ||
            definitions->locations.count >= TRACE_MAX_ITEMS) {
            cursor_fail(record);
            return;
        }
        struct old_frame *frame = &definitions->frames.items[id];
        if (id != previous) {
            frame->first_location = (uint32_t)definitions->locations.count;
            frame->location_count = 0;
            vector_push(&definitions->named_frames, (uint32_t)id);
        }
        previous = id;
        frame->location_count++;
        vector_push(&definitions->locations,
                    (struct old_location){texts.items[row[SYMBOL_FUNCTION]], texts.items[row[SYMBOL_FILE]],
                                          (uint32_t)row[SYMBOL_LINE]});
    }
}

static void read_stacks(struct definitions *definitions, struct cursor *record)
{
    struct table_reader table = table_read(record);
    for (uint64_t row[STACK_COLUMNS]; table_next_row(&table, row, STACK_COLUMNS);) {
        size_t count = definitions->stacks.count;
        if (!row[STACK_PARENT] || row[STACK_PARENT] > count ||
            row[STACK_FRAME] >= definitions->frames.count || count >= TRACE_MAX_ITEMS)
            cursor_fail(record);
        else
            vector_push(&definitions->stacks,
                        (struct old_stack){ID_NONE, (uint32_t)(count - row[STACK_PARENT]),
                                           (uint32_t)row[STACK_FRAME]});
    }
}

static void read_thread(struct definitions *definitions, struct cursor *record)
{
    uint32_t old_id = (uint32_t)cursor_varint(record);
    uint32_t index =
        id_map_intern(&definitions->thread_indexes, old_id, (uint32_t)definitions->threads.count);
    if (index == definitions->threads.count)
        vector_push(&definitions->threads, (struct old_thread){ID_NONE});
    definitions->threads.items[index].tid = cursor_varint(record);
    definitions->threads.items[index].name = read_text(definitions, record);
    vector_push(&definitions->named_threads, old_id);
}

static void read_buckets(struct definitions *definitions, struct cursor *record)
{
    struct table_reader table = table_read(record);
    for (uint64_t row[BUCKET_COLUMNS]; table_next_row(&table, row, BUCKET_COLUMNS);) {
        uint64_t stack = table_undelta(&table, BUCKET_STACK, row);
        if (stack >= definitions->stacks.count || row[BUCKET_SIZE_CLASS] > 63 ||
            row[BUCKET_SOURCE] >= MAX_SOURCES || row[BUCKET_GROUP] >= definitions->frames.count ||
            definitions->buckets.count >= TRACE_MAX_ITEMS)
            cursor_fail(record);
        else
            vector_push(&definitions->buckets,
                        (struct old_bucket){ID_NONE, (uint32_t)stack, (uint32_t)row[BUCKET_THREAD],
                                            (uint32_t)row[BUCKET_GROUP], 0, (uint8_t)row[BUCKET_SIZE_CLASS],
                                            (uint8_t)row[BUCKET_SOURCE], row[BUCKET_IS_REALLOC] != 0});
    }
}

static void (*const readers[])(struct definitions *, struct cursor *) = {
    [RECORD_SOURCE] = read_source,   [RECORD_MODULE] = read_module, [RECORD_FRAMES] = read_frames,
    [RECORD_SYMBOLS] = read_symbols, [RECORD_STACKS] = read_stacks, [RECORD_THREAD] = read_thread,
    [RECORD_BUCKETS] = read_buckets,
};

bool record_is_definition(uint64_t type)
{
    return type < LENGTH(readers) && readers[type];
}

void definitions_read(struct definitions *definitions, uint64_t type, struct cursor *record)
{
    if (record_is_definition(type))
        readers[type](definitions, record);
}
