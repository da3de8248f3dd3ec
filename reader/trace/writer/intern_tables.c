#include "reader/trace/writer/intern_tables.h"

#include "reader/trace/writer/records.h"
#include "share/util/hash.h"
#include "share/util/search.h"

#include <string.h>

// From the top, a frame's key holds a bit for frames in an interpreter, the module's id, and the offset.
enum { OFFSET_BITS = 47, MAX_MODULES = 1 << (63 - OFFSET_BITS), MAX_LOADED_MODULES = 16384 };
// This stands for a frame in the tracking library, which stacks leave out.
enum { FRAME_OURS = FRAME_NONE };

void intern_tables_forget_image(struct intern_tables *tables)
{
    tables->loaded.count = 0;
    id_map_clear(&tables->frames_by_address);
    id_map_clear(&tables->frames_by_name);
    id_map_clear(&tables->stack_ids);
    id_map_intern(&tables->stack_ids, WIRE_ROOT_WHOLE, STACK_EMPTY);
    id_map_intern(&tables->stack_ids, WIRE_ROOT_CUT, STACK_CUT);
    id_map_intern(&tables->stack_ids, WIRE_ROOT_UNFINISHED, STACK_UNFINISHED);
}

void intern_tables_init(struct intern_tables *tables, struct intern_tables_listener listener)
{
    *tables = (struct intern_tables){listener, .module_count = PREDEFINED_MODULES,
                                     .frame_count = PREDEFINED_FRAMES, .stack_count = PREDEFINED_STACKS};
    intern_tables_forget_image(tables);
}

void intern_tables_deinit(struct intern_tables *tables)
{
    vector_deinit(&tables->loaded);
    id_map_deinit(&tables->module_ids);
    id_map_deinit(&tables->frame_ids);
    id_map_deinit(&tables->frames_by_address);
    id_map_deinit(&tables->stack_ids);
    id_map_deinit(&tables->frames_by_name);
    id_map_deinit(&tables->frames_by_text);
    vector_deinit(&tables->modules);
    vector_deinit(&tables->symbols);
    table_writer_deinit(&tables->frames);
    table_writer_deinit(&tables->stacks);
}

void intern_tables_identify_module(struct intern_tables *tables, struct placed_module *module,
                                   const char *path, const struct build_id *build_id)
{
    // Without a build-id, a file of the same name may have changed since it was last loaded.
    uint64_t identity = build_id->size
                            ? hash_bytes(hash_bytes(0, path, strlen(path)), build_id, sizeof *build_id)
                            : tables->module_count;
    module->id = id_map_find(&tables->module_ids, identity);
    if (module->id != ID_NONE)
        return;
    if (tables->module_count == MAX_MODULES) {
        tables->has_unnamed_modules = true;
        module->id = MODULE_NONE;
        module->bias = 0;
        return;
    }
    module->id = id_map_intern(&tables->module_ids, identity, tables->module_count);

    tables->module_count++;
    put_module_record(&tables->modules, path, build_id);
    tables->listener.module(tables->listener.context, module, path, build_id);
}

// Returns false if the module is known already, or has been replaced. Both happen after a gap.
static bool make_room_for(struct intern_tables *tables, const struct wire_module *module)
{
    for (size_t at = vector_count_up_to(&tables->loaded, start, module->end - 1);
         at && tables->loaded.items[at - 1].end > module->start; at--) {
        if (tables->loaded.items[at - 1].serial >= module->serial)
            return false;
        vector_remove(&tables->loaded, at - 1);
    }
    return tables->loaded.count < MAX_LOADED_MODULES;
}

void intern_tables_load(struct intern_tables *tables, const struct wire_module *module, const char *path,
                        uint64_t arena_size)
{
    if (!make_room_for(tables, module))
        return;
    struct build_id build_id = build_id_from(
        cursor_over(module->build_id.bytes, MINIMUM(module->build_id.size, sizeof build_id.bytes)));

    struct placed_module placed = {module->start,
                                   module->end,
                                   module->bias,
                                   module->header,
                                   .is_ours = module->flags & WIRE_MODULE_IS_OURS,
                                   .is_program = module->flags & WIRE_MODULE_IS_PROGRAM,
                                   .arena_size = arena_size,
                                   .serial = module->serial};
    intern_tables_identify_module(tables, &placed, path, &build_id);
    size_t at = vector_count_up_to(&tables->loaded, start, placed.start);
    vector_push(&tables->loaded, placed);
    struct placed_module *items = tables->loaded.items;
    memmove(items + at + 1, items + at, (tables->loaded.count - 1 - at) * sizeof placed);
    items[at] = placed;
    id_map_clear(&tables->frames_by_address);
}

void intern_tables_unload(struct intern_tables *tables, uint64_t serial)
{
    for (size_t at = tables->loaded.count; at-- > 0;) {
        if (tables->loaded.items[at].serial == serial)
            vector_remove(&tables->loaded, at);
    }
    id_map_clear(&tables->frames_by_address);
}

static void define_frame(struct intern_tables *tables, uint32_t module, uint64_t offset, enum frame_kind kind)
{
    tables->frame_count++;
    table_add_row(&tables->frames,
                  (uint64_t[]){module, table_delta(&tables->frames, FRAME_OFFSET, offset), kind},
                  FRAME_COLUMNS);
}

uint32_t intern_tables_frame_of_text(struct intern_tables *tables, enum frame_kind kind, const char *function,
                                     const char *file, uint32_t line)
{
    uint64_t key =
        hash_bytes(hash_bytes(hash_pair(line, kind), function, strlen(function)), file, strlen(file));
    uint32_t frame = id_map_intern(&tables->frames_by_text, key, tables->frame_count);
    if (frame != tables->frame_count)
        return frame;

    struct table_writer symbol = {0};
    define_frame(tables, MODULE_NONE, 0, kind);

    table_add_row(&symbol, (uint64_t[]){table_delta(&symbol, SYMBOL_FRAME, frame), 1, 2, line},
                  SYMBOL_COLUMNS);
    put_texts_record(&tables->symbols, RECORD_SYMBOLS, (const char *[]){function, file}, 2, &symbol);

    return frame;
}

const struct placed_module *intern_tables_module_at(const struct intern_tables *tables, uint64_t pc)
{
    size_t after = vector_count_up_to(&tables->loaded, start, pc);
    return after && pc < tables->loaded.items[after - 1].end ? &tables->loaded.items[after - 1] : NULL;
}

uint32_t intern_tables_frame_in(struct intern_tables *tables, const struct placed_module *module, uint64_t pc,
                                enum frame_kind kind)
{
    static const struct placed_module nowhere = {.id = MODULE_NONE};
    module = module ? module : &nowhere;
    if (module->is_ours)
        return FRAME_OURS;
    uint64_t offset = (pc - module->bias) & (((uint64_t)1 << OFFSET_BITS) - 1);
    uint32_t frame = id_map_intern(&tables->frame_ids,
                                   (uint64_t)(kind == FRAME_INTERPRETER) << 63 |
                                       (uint64_t)module->id << OFFSET_BITS | offset,
                                   tables->frame_count);
    if (frame == tables->frame_count) {
        define_frame(tables, module->id, offset, kind);
        tables->listener.frame(tables->listener.context, frame, module->id, offset);
    }
    return frame;
}

static void list_calls(const struct intern_tables *tables, const struct id_map *loaded,
                       const struct id_map *frames, range_list *calls)
{
    for (size_t i = 0; frames->parts && i < 1 << ID_MAP_PART_BITS; i++)
        list_calls(tables, loaded, &frames->parts[i], calls);
    for (size_t i = 0; !frames->parts && i < frames->capacity; i++) {
        struct id_map_entry frame = frames->entries[i];
        uint32_t module = frame.id ? id_map_find(loaded, frame.key << 1 >> (OFFSET_BITS + 1)) : ID_NONE;
        if (module == ID_NONE)
            continue;
        uint64_t pc = tables->loaded.items[module].bias + (frame.key & (((uint64_t)1 << OFFSET_BITS) - 1));
        vector_push(calls, (struct range){pc, pc + 1, frame.id - 1});
    }
}

void intern_tables_list_calls(const struct intern_tables *tables, range_list *calls)
{
    AUTO(id_map) loaded = {0};
    for (uint32_t i = 0; i < tables->loaded.count; i++)
        id_map_intern(&loaded, tables->loaded.items[i].id, i);
    list_calls(tables, &loaded, &tables->frame_ids, calls);
}

static uint32_t frame_for(struct intern_tables *tables, uint64_t return_address)
{
    if (return_address & WIRE_NAMED_FRAME_BIT)
        return intern_tables_named_frame(tables, return_address);
    uint32_t frame = id_map_find(&tables->frames_by_address, return_address);
    if (unlikely(frame == ID_NONE)) {
        // The return address may already belong to the next source line, so the call's last byte is used.
        uint64_t pc = (return_address & ~WIRE_INTERPRETER_FRAME) - 1;
        frame = intern_tables_frame_in(tables, intern_tables_module_at(tables, pc), pc,
                                       return_address & WIRE_INTERPRETER_FRAME ? FRAME_INTERPRETER
                                                                               : FRAME_NATIVE);
        id_map_intern(&tables->frames_by_address, return_address, frame);
    }
    return frame;
}

uint32_t intern_tables_extend_stack(struct intern_tables *tables, uint32_t parent, uint64_t hash,
                                    uint32_t frame)
{
    uint32_t fresh = tables->stack_count;
    if (frame == ID_NONE)
        return ID_NONE;
    uint32_t stack = id_map_intern(&tables->stack_ids, hash, frame == FRAME_OURS ? parent : fresh);
    if (stack == fresh) {
        tables->stack_count++;
        table_add_row(&tables->stacks, (uint64_t[]){stack - parent, frame}, STACK_COLUMNS);
    }
    return stack;
}

bool intern_tables_define_stacks(struct intern_tables *tables, const struct wire_stack *stacks)
{
    uint32_t parent = intern_tables_stack(tables, stacks->parent);
    for (uint64_t i = 0; i < stacks->count && parent != ID_NONE; i++)
        parent = intern_tables_extend_stack(tables, parent, stacks->frames[i].stack,
                                            frame_for(tables, stacks->frames[i].return_address));
    return parent != ID_NONE;
}

bool intern_tables_has_room(const struct intern_tables *tables)
{
    return MAXIMUM(tables->stack_count, tables->frame_count) < TRACE_MAX_ITEMS - WIRE_PACKET_WORDS;
}

void intern_tables_flush(struct intern_tables *tables, buffer *out)
{
    put_bytes(out, tables->modules.items, tables->modules.count);
    tables->modules.count = 0;
    put_table_record(out, RECORD_FRAMES, &tables->frames);
    put_bytes(out, tables->symbols.items, tables->symbols.count);
    tables->symbols.count = 0;
    put_table_record(out, RECORD_STACKS, &tables->stacks);
}
