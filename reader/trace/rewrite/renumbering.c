#include "reader/trace/rewrite/renumbering.h"

#include "reader/trace/writer/records.h"

#include <string.h>

void renumbering_init(struct renumbering *ids, bool is_fold)
{
    *ids = (struct renumbering){is_fold};
    string_pool_init(&ids->symbol_texts);
    while (ids->frame_has_symbols.count < PREDEFINED_FRAMES)
        vector_push(&ids->frame_has_symbols, true);
}

void renumbering_deinit(struct renumbering *ids)
{
    id_map_deinit(&ids->module_ids);
    id_map_deinit(&ids->frame_ids);
    id_map_deinit(&ids->stack_ids);
    id_map_deinit(&ids->thread_ids);
    id_map_deinit(&ids->thread_names);
    vector_deinit(&ids->frame_has_symbols);
    buckets_deinit(&ids->buckets);
    vector_deinit(&ids->path);
    vector_deinit(&ids->records);
    table_writer_deinit(&ids->frames);
    table_writer_deinit(&ids->stacks);
    table_writer_deinit(&ids->symbols);
    string_pool_deinit(&ids->symbol_texts);
}

static uint64_t hash_text(uint64_t hash, const struct definitions *old, uint32_t text)
{
    const char *bytes = string_pool_get(&old->texts, text);
    return hash_bytes(hash, bytes, strlen(bytes));
}

// Each process numbers its pools in the order in which they appear.
static uint32_t id_of_pool(const struct renumbering *ids, uint64_t name)
{
    uint32_t id = FIRST_POOL_SOURCE;
    while (id < MAX_SOURCES - 1 && ids->source_names[id] && ids->source_names[id] != name)
        id++;
    return id;
}

uint32_t renumber_source(struct renumbering *ids, const struct definitions *old, uint32_t source)
{
    uint64_t name = hash_text(0, old, old->source_names[source]) | 1;
    uint32_t id = ids->is_fold && source >= FIRST_POOL_SOURCE ? id_of_pool(ids, name) : source;
    if (!ids->source_names[id]) {
        ids->source_names[id] = name;
        put_source_record(&ids->records, id, string_pool_get(&old->texts, old->source_names[source]));
    }
    return id;
}

static uint64_t module_key(const struct definitions *old, const struct old_module *module)
{
    return hash_text(hash_bytes(0, &module->build_id, sizeof module->build_id), old, module->path);
}

static uint32_t renumber_module(struct renumbering *ids, struct definitions *old, struct old_module *module)
{
    uint32_t fresh = (uint32_t)ids->module_ids.count + PREDEFINED_MODULES;
    if (module->id == ID_NONE)
        module->id = id_map_intern(&ids->module_ids, module_key(old, module), fresh);
    if (module->id == fresh)
        put_module_record(&ids->records, string_pool_get(&old->texts, module->path), &module->build_id);
    return module->id;
}

// A script's frame has nothing but its symbols, and generated code lies at other addresses in each process.
static uint64_t frame_key(const struct renumbering *ids, const struct definitions *old,
                          const struct old_frame *frame)
{
    uint64_t key =
        hash_pair(module_key(old, &old->modules.items[frame->module]) + frame->kind, frame->offset);
    bool is_named = frame->module == MODULE_NONE && (!frame->offset || ids->is_fold);
    for (uint32_t i = 0; is_named && i < frame->location_count; i++) {
        const struct old_location *location = &old->locations.items[frame->first_location + i];
        key = hash_text(hash_text(hash_pair(key, location->line), old, location->function), old,
                        location->file);
    }
    return key;
}

static void add_symbol(struct renumbering *ids, uint32_t frame, const char *function, const char *file,
                       uint32_t line)
{
    uint64_t row[SYMBOL_COLUMNS] = {table_delta(&ids->symbols, SYMBOL_FRAME, frame), [SYMBOL_LINE] = line};
    row[SYMBOL_FUNCTION] = string_pool_add(&ids->symbol_texts, function, SIZE_MAX);
    row[SYMBOL_FILE] = string_pool_add(&ids->symbol_texts, file, SIZE_MAX);
    table_add_row(&ids->symbols, row, SYMBOL_COLUMNS);
    ids->frame_has_symbols.items[frame] = true;
}

// Returns ID_NONE if the frame is not defined yet. Otherwise it adds any symbols that the frame has lacked.
static uint32_t find_frame(struct renumbering *ids, const struct definitions *old, struct old_frame *frame)
{
    if (frame->id == ID_NONE)
        frame->id = id_map_find(&ids->frame_ids, frame_key(ids, old, frame));
    if (frame->id == ID_NONE || ids->frame_has_symbols.items[frame->id])
        return frame->id;
    for (uint32_t i = 0; i < frame->location_count; i++) {
        const struct old_location *location = &old->locations.items[frame->first_location + i];
        add_symbol(ids, frame->id, string_pool_get(&old->texts, location->function),
                   string_pool_get(&old->texts, location->file), location->line);
    }
    return frame->id;
}

static uint32_t define_frame(struct renumbering *ids, uint64_t key, uint32_t module, uint64_t offset,
                             uint32_t kind)
{
    uint64_t row[] = {module, table_delta(&ids->frames, FRAME_OFFSET, offset), kind};
    table_add_row(&ids->frames, row, FRAME_COLUMNS);
    vector_push(&ids->frame_has_symbols, false);
    return id_map_intern(&ids->frame_ids, key, (uint32_t)ids->frame_has_symbols.count - 1);
}

uint32_t renumber_frame(struct renumbering *ids, struct definitions *old, uint32_t frame)
{
    struct old_frame *found = &old->frames.items[frame];
    if (find_frame(ids, old, found) == ID_NONE)
        define_frame(ids, frame_key(ids, old, found),
                     renumber_module(ids, old, &old->modules.items[found->module]), found->offset,
                     found->kind);
    return find_frame(ids, old, found);
}

static uint32_t extend_stack(struct renumbering *ids, uint32_t parent, uint32_t frame)
{
    uint32_t fresh = (uint32_t)ids->stack_ids.count + PREDEFINED_STACKS;
    uint32_t id = id_map_intern(&ids->stack_ids, (uint64_t)parent << 32 | frame, fresh);
    if (id == fresh)
        table_add_row(&ids->stacks, (uint64_t[]){id - parent, frame}, STACK_COLUMNS);
    return id;
}

static uint32_t follow_stack(struct renumbering *ids, struct definitions *old, uint32_t stack, bool defines)
{
    for (ids->path.count = 0; old->stacks.items[stack].id == ID_NONE; stack = old->stacks.items[stack].parent)
        vector_push(&ids->path, stack);
    uint32_t id = old->stacks.items[stack].id;
    while (ids->path.count && id != ID_NONE) {
        struct old_stack *step = &old->stacks.items[ids->path.items[--ids->path.count]];
        id = step->id =
            defines ? extend_stack(ids, id, renumber_frame(ids, old, step->frame))
                    : id_map_find(&ids->stack_ids,
                                  (uint64_t)id << 32 | find_frame(ids, old, &old->frames.items[step->frame]));
    }
    return id;
}

uint32_t renumber_stack(struct renumbering *ids, struct definitions *old, uint32_t stack)
{
    return follow_stack(ids, old, stack, true);
}

bool renumbering_has_stack(struct renumbering *ids, struct definitions *old, uint32_t stack)
{
    return follow_stack(ids, old, stack, false) != ID_NONE;
}

static void name_thread(struct renumbering *ids, const struct definitions *old,
                        const struct old_thread *thread)
{
    if (id_map_add(&ids->thread_names,
                   hash_text(hash_pair(thread->id, ids->is_fold ? 0 : thread->tid), old, thread->name)))
        put_thread_record(&ids->records, thread->id, ids->is_fold ? 0 : thread->tid,
                          string_pool_get(&old->texts, thread->name));
}

// In a fold, the threads that have one name become one.
static uint32_t renumber_thread(struct renumbering *ids, struct definitions *old, uint32_t old_id)
{
    uint32_t index = id_map_find(&old->thread_indexes, old_id);
    if (index == ID_NONE)
        return ids->is_fold ? 0 : old_id;
    struct old_thread *thread = &old->threads.items[index];
    if (thread->id == ID_NONE) {
        thread->id = ids->is_fold ? id_map_intern(&ids->thread_ids, hash_text(0, old, thread->name),
                                                  (uint32_t)ids->thread_ids.count + 1)
                                  : old_id;
        name_thread(ids, old, thread);
    }
    return thread->id;
}

uint32_t renumber_bucket(struct renumbering *ids, struct definitions *old, struct old_bucket *bucket,
                         uint32_t source)
{
    if (bucket->id != ID_NONE)
        return bucket->id;
    struct bucket_fields fields = {renumber_stack(ids, old, bucket->stack), 0, bucket->size_class, source,
                                   bucket->is_realloc};
    fields.thread = renumber_thread(ids, old, bucket->thread);
    fields.group = renumber_frame(ids, old, bucket->group);
    return bucket->id = buckets_intern(&ids->buckets, &fields);
}

// The frame gets the key that it has as an old trace's frame, so that a later rewrite does not add a twin.
static uint32_t define_other_stacks(struct renumbering *ids)
{
    struct definitions own;
    definitions_init(&own);
    vector_push(&own.locations,
                (struct old_location){string_pool_add(&own.texts, OTHER_STACKS_NAME, SIZE_MAX)});
    vector_push(&own.frames, (struct old_frame){ID_NONE, MODULE_NONE, FRAME_GROUP, 0, 1});
    uint32_t stack = extend_stack(ids, STACK_EMPTY, renumber_frame(ids, &own, PREDEFINED_FRAMES));
    definitions_deinit(&own);
    return stack;
}

uint32_t renumber_as_other(struct renumbering *ids, const struct old_bucket *bucket, uint32_t source)
{
    if (!ids->other_stacks)
        ids->other_stacks = define_other_stacks(ids);
    return buckets_intern(&ids->buckets, &(struct bucket_fields){ids->other_stacks, 0, bucket->size_class,
                                                                 source, bucket->is_realloc});
}

void renumbering_take_names(struct renumbering *ids, struct definitions *old)
{
    vector_for_each(frame, &old->named_frames)
        find_frame(ids, old, &old->frames.items[*frame]);
    vector_for_each(old_id, &old->named_threads) {
        struct old_thread *thread = &old->threads.items[id_map_find(&old->thread_indexes, *old_id)];
        thread->id = *old_id;
        name_thread(ids, old, thread);
    }
    vector_deinit(&old->named_frames);
    vector_deinit(&old->named_threads);
}

void renumbering_flush(struct renumbering *ids, buffer *out)
{
    put_bytes(out, ids->records.items, ids->records.count);
    vector_deinit(&ids->records);
    put_table_record(out, RECORD_FRAMES, &ids->frames);
    if (ids->symbols.row_count) {
        put_texts_record(out, RECORD_SYMBOLS, (const char *const *)ids->symbol_texts.strings.items + 1,
                         ids->symbol_texts.strings.count - 1, &ids->symbols);
        string_pool_deinit(&ids->symbol_texts);
        string_pool_init(&ids->symbol_texts);
    }
    put_table_record(out, RECORD_STACKS, &ids->stacks);
    put_table_record(out, RECORD_BUCKETS, &ids->buckets.pending);
}
