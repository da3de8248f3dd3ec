#include "reader/analysis/running/stack_table.h"

#include "reader/analysis/load/load.h"
#include "share/util/hash.h"

void stack_table_init(struct stack_table *table)
{
    *table = (struct stack_table){0};
    profile_init_empty(&table->definitions);
}

void stack_table_deinit(struct stack_table *table)
{
    profile_deinit(&table->definitions);
    id_map_deinit(&table->modules);
    id_map_deinit(&table->frames);
    id_map_deinit(&table->stacks);
    vector_deinit(&table->has_symbols);
}

void stack_ids_deinit(struct stack_ids *ids)
{
    vector_deinit(&ids->of_frames);
    vector_deinit(&ids->of_stacks);
}

static uint32_t copy_text(struct stack_table *table, const struct profile *source, uint32_t text)
{
    return profile_add_text(&table->definitions, profile_text(source, text));
}

static uint32_t copy_module(struct stack_table *table, const struct profile *source, uint32_t id)
{
    struct profile *own = &table->definitions;
    if (id == MODULE_NONE)
        return id;
    struct profile_module module = source->modules.items[id];
    module.path = copy_text(table, source, module.path);
    id = id_map_intern(&table->modules,
                       hash_bytes(hash_pair(module.path, 0), module.build_id.bytes, module.build_id.size),
                       (uint32_t)own->modules.count);
    if (id == own->modules.count)
        vector_push(&own->modules, module);
    return id;
}

static struct location copy_location(struct stack_table *table, const struct profile *source,
                                     const struct frame *frame, uint32_t index)
{
    const struct location *location = &source->locations.items[profile_frame_locations(source, frame)[index]];
    return (struct location){copy_text(table, source, location->name),
                             copy_text(table, source, location->file), location->line};
}

static void name_frame(struct stack_table *table, uint32_t id, const struct profile *source,
                       const struct frame *from)
{
    struct profile *own = &table->definitions;
    struct frame *frame = &own->frames.items[id];
    frame->first_location = (uint32_t)own->frame_locations.count;
    frame->location_count = 0;
    for (uint32_t i = 0; i < from->location_count; i++)
        profile_add_location(own, frame, copy_location(table, source, from, i));
    profile_name_by_address(own, frame);
    table->has_symbols.items[id] = from->location_count != 0;
    table->has_changed = true;
}

// Code in a file is known by its address, and any other frame by its symbols.
static uint32_t copy_frame(struct stack_table *table, const struct profile *source, uint32_t source_id)
{
    struct profile *own = &table->definitions;
    const struct frame *from = &source->frames.items[source_id];
    struct frame frame = {copy_module(table, source, from->module), .kind = from->kind,
                          .offset = from->offset};
    bool is_by_address = frame.module || !from->location_count;
    uint64_t key = hash_pair(hash_pair(frame.module, frame.kind), is_by_address ? frame.offset : 0);
    for (uint32_t i = 0; !is_by_address && i < from->location_count; i++) {
        struct location location = copy_location(table, source, from, i);
        key = hash_bytes(key, &location, sizeof location);
    }
    uint32_t id = id_map_intern(&table->frames, key, (uint32_t)own->frames.count);
    bool is_new = id == own->frames.count;
    if (is_new)
        vector_push(&own->frames, frame);
    while (table->has_symbols.count <= id)
        vector_push(&table->has_symbols, false);
    if (is_new || (from->location_count && !table->has_symbols.items[id]))
        name_frame(table, id, source, from);
    own->has_scripts |= frame.kind == FRAME_SCRIPT;
    return id;
}

uint32_t stack_table_add(struct stack_table *table, const struct profile *source, struct stack_ids *ids,
                         uint32_t stack)
{
    struct profile *own = &table->definitions;
    while (ids->of_frames.count < source->frames.count)
        vector_push(&ids->of_frames,
                    ids->of_frames.count < PREDEFINED_FRAMES ? (uint32_t)ids->of_frames.count : 0);
    while (ids->of_stacks.count < source->stacks.count)
        vector_push(&ids->of_stacks,
                    ids->of_stacks.count < PREDEFINED_STACKS ? (uint32_t)ids->of_stacks.count : 0);
    AUTO_FREE VECTOR(uint32_t) missing = {0};
    for (uint32_t at = stack; at != STACK_EMPTY && !ids->of_stacks.items[at];
         at = source->stacks.items[at].parent)
        vector_push(&missing, at);
    while (missing.count) {
        uint32_t at = missing.items[--missing.count];
        struct stack from = source->stacks.items[at];
        if (from.frame != FRAME_NONE && !ids->of_frames.items[from.frame])
            ids->of_frames.items[from.frame] = copy_frame(table, source, from.frame);
        struct stack copy = {ids->of_stacks.items[from.parent], ids->of_frames.items[from.frame]};
        ids->of_stacks.items[at] = id_map_intern(&table->stacks, (uint64_t)copy.parent << 32 | copy.frame,
                                                 (uint32_t)own->stacks.count);
        if (ids->of_stacks.items[at] == own->stacks.count)
            vector_push(&own->stacks, copy);
    }
    return ids->of_stacks.items[stack];
}

void stack_table_add_symbols(struct stack_table *table, const struct profile *source,
                             const struct stack_ids *ids)
{
    for (size_t i = PREDEFINED_FRAMES; i < ids->of_frames.count; i++) {
        uint32_t id = ids->of_frames.items[i];
        if (id && !table->has_symbols.items[id] && source->frames.items[i].location_count)
            name_frame(table, id, source, &source->frames.items[i]);
    }
}
