#include "reader/trace/writer/catalogue.h"

#include "share/util/hash.h"
#include "share/util/search.h"
#include "share/util/text.h"

// A frame's key is its module's id above its offset, below a bit for those in an interpreter.
enum { OFFSET_BITS = 47, MAX_MODULES = 1 << (63 - OFFSET_BITS), MAX_LOADED_MODULES = 16384 };
// Stands for a frame of the library's own, which stacks leave out.
enum { FRAME_OURS = FRAME_NONE };

void catalogue_forget_image(struct catalogue *catalogue)
{
    catalogue->loaded.count = 0;
    id_map_clear(&catalogue->frames_by_address);
    id_map_clear(&catalogue->frames_by_name);
    id_map_clear(&catalogue->stack_ids);
    id_map_intern(&catalogue->stack_ids, WIRE_ROOT_WHOLE, STACK_EMPTY);
    id_map_intern(&catalogue->stack_ids, WIRE_ROOT_CUT, STACK_CUT);
    id_map_intern(&catalogue->stack_ids, WIRE_ROOT_UNFINISHED, STACK_UNFINISHED);
}

void catalogue_init(struct catalogue *catalogue, struct catalogue_listener listener)
{
    *catalogue = (struct catalogue){listener, .module_count = PREDEFINED_MODULES,
                                    .frame_count = PREDEFINED_FRAMES, .stack_count = PREDEFINED_STACKS};
    catalogue_forget_image(catalogue);
}

void catalogue_deinit(struct catalogue *catalogue)
{
    vector_deinit(&catalogue->loaded);
    id_map_deinit(&catalogue->module_ids);
    id_map_deinit(&catalogue->frame_ids);
    id_map_deinit(&catalogue->frames_by_address);
    id_map_deinit(&catalogue->stack_ids);
    id_map_deinit(&catalogue->frames_by_name);
    id_map_deinit(&catalogue->frames_by_text);
    vector_deinit(&catalogue->modules);
    vector_deinit(&catalogue->symbols);
    table_writer_deinit(&catalogue->frames);
    table_writer_deinit(&catalogue->stacks);
}

void catalogue_identify_module(struct catalogue *catalogue, struct placed_module *module, const char *path,
                               const struct build_id *build_id)
{
    // Without a build-id, a file of the same name may have changed since it was last loaded.
    uint64_t identity = build_id->size
                            ? hash_bytes(hash_bytes(0, path, strlen(path)), build_id, sizeof *build_id)
                            : catalogue->module_count;
    module->id = id_map_intern(&catalogue->module_ids, identity, catalogue->module_count);
    if (module->id != catalogue->module_count)
        return;
    buffer payload = {0};
    catalogue->module_count++;
    put_text(&payload, path);
    put_counted(&payload, build_id->bytes, build_id->size);
    put_record(&catalogue->modules, RECORD_MODULE, &payload);
    vector_deinit(&payload);
    catalogue->listener.module(catalogue->listener.context, module, path, build_id);
}

void catalogue_load(struct catalogue *catalogue, const struct wire_module *module, const char *path)
{
    struct build_id build_id = build_id_from(
        cursor_over(module->build_id.bytes, MINIMUM(module->build_id.size, sizeof build_id.bytes)));
    const char *name = path_file_name(path);
    struct placed_module placed = {module->start,
                                   module->end,
                                   module->bias,
                                   module->header,
                                   .is_ours = module->flags & WIRE_MODULE_IS_OURS,
                                   .is_program = module->flags & WIRE_MODULE_IS_PROGRAM,
                                   .is_libc = text_starts_with(name, "libc.so") ||
                                              text_starts_with(name, "libc-2.")};
    catalogue_identify_module(catalogue, &placed, path, &build_id);
    size_t at = vector_count_up_to(&catalogue->loaded, start, placed.start);
    vector_push(&catalogue->loaded, placed);
    struct placed_module *items = catalogue->loaded.items;
    memmove(items + at + 1, items + at, (catalogue->loaded.count - 1 - at) * sizeof placed);
    items[at] = placed;
    id_map_clear(&catalogue->frames_by_address);
}

void catalogue_unload(struct catalogue *catalogue, uint64_t start)
{
    size_t after = vector_count_up_to(&catalogue->loaded, start, start);
    struct placed_module *items = catalogue->loaded.items;
    if (!after || items[after - 1].start != start)
        return;
    vector_remove(&catalogue->loaded, after - 1);
    id_map_clear(&catalogue->frames_by_address);
}

static void define_frame(struct catalogue *catalogue, uint32_t module, uint64_t offset, enum frame_kind kind)
{
    catalogue->frame_count++;
    table_add_row(&catalogue->frames,
                  (uint64_t[]){module, table_delta(&catalogue->frames, FRAME_OFFSET, offset), kind},
                  FRAME_COLUMNS);
}

uint32_t catalogue_frame_of_text(struct catalogue *catalogue, enum frame_kind kind, const char *function,
                                 const char *file, uint32_t line)
{
    uint64_t key =
        hash_bytes(hash_bytes(hash_pair(line, kind), function, strlen(function)), file, strlen(file));
    uint32_t frame = id_map_intern(&catalogue->frames_by_text, key, catalogue->frame_count);
    if (frame != catalogue->frame_count)
        return frame;
    buffer payload = {0};
    struct table_writer symbol = {0};
    define_frame(catalogue, MODULE_NONE, 0, kind);
    put_varint(&payload, 2);
    put_text(&payload, function);
    put_text(&payload, file);
    table_add_row(&symbol, (uint64_t[]){table_delta(&symbol, SYMBOL_FRAME, frame), 1, 2, line},
                  SYMBOL_COLUMNS);
    put_table(&payload, &symbol);
    put_record(&catalogue->symbols, RECORD_SYMBOLS, &payload);
    table_writer_deinit(&symbol);
    vector_deinit(&payload);
    return frame;
}

static const struct placed_module *module_at(const struct catalogue *catalogue, uint64_t pc)
{
    size_t after = vector_count_up_to(&catalogue->loaded, start, pc);
    return after && pc < catalogue->loaded.items[after - 1].end ? &catalogue->loaded.items[after - 1] : NULL;
}

bool catalogue_is_in_libc(const struct catalogue *catalogue, uint64_t pc)
{
    const struct placed_module *module = module_at(catalogue, pc);
    return module && module->is_libc;
}

uint32_t catalogue_frame_in(struct catalogue *catalogue, const struct placed_module *module, uint64_t pc,
                            enum frame_kind kind)
{
    static const struct placed_module nowhere = {.id = MODULE_NONE};
    module = module ? module : &nowhere;
    if (module->is_ours)
        return FRAME_OURS;
    uint64_t offset = (pc - module->bias) & (((uint64_t)1 << OFFSET_BITS) - 1);
    uint32_t frame = id_map_intern(&catalogue->frame_ids,
                                   (uint64_t)(kind == FRAME_INTERPRETER) << 63 |
                                       (uint64_t)module->id << OFFSET_BITS | offset,
                                   catalogue->frame_count);
    if (frame == catalogue->frame_count) {
        define_frame(catalogue, module->id, offset, kind);
        catalogue->listener.frame(catalogue->listener.context, frame, module->id, offset);
    }
    return frame;
}

static uint32_t frame_for(struct catalogue *catalogue, uint64_t return_address)
{
    if (return_address & WIRE_NAMED_FRAME_BIT)
        return catalogue_named_frame(catalogue, return_address);
    uint32_t frame = id_map_find(&catalogue->frames_by_address, return_address);
    if (unlikely(frame == ID_NONE)) {
        // The call is what has a line; the return address may already belong to the next.
        uint64_t pc = (return_address & ~WIRE_INTERPRETER_FRAME) - 1;
        frame =
            catalogue_frame_in(catalogue, module_at(catalogue, pc), pc,
                               return_address & WIRE_INTERPRETER_FRAME ? FRAME_INTERPRETER : FRAME_NATIVE);
        id_map_intern(&catalogue->frames_by_address, return_address, frame);
    }
    return frame;
}

uint32_t catalogue_extend_stack(struct catalogue *catalogue, uint32_t parent, uint64_t hash, uint32_t frame)
{
    uint32_t fresh = catalogue->stack_count;
    if (frame == ID_NONE)
        return ID_NONE;
    uint32_t stack = id_map_intern(&catalogue->stack_ids, hash, frame == FRAME_OURS ? parent : fresh);
    if (stack == fresh) {
        catalogue->stack_count++;
        table_add_row(&catalogue->stacks, (uint64_t[]){stack - parent, frame}, STACK_COLUMNS);
    }
    return stack;
}

bool catalogue_define_stacks(struct catalogue *catalogue, const struct wire_stack *stacks)
{
    uint32_t parent = catalogue_stack(catalogue, stacks->parent);
    for (uint64_t i = 0; i < stacks->count && parent != ID_NONE; i++)
        parent = catalogue_extend_stack(catalogue, parent, stacks->frames[i].stack,
                                        frame_for(catalogue, stacks->frames[i].return_address));
    return parent != ID_NONE;
}

bool catalogue_has_room(const struct catalogue *catalogue)
{
    return catalogue->module_count < MAX_MODULES && catalogue->loaded.count < MAX_LOADED_MODULES &&
           MAXIMUM(catalogue->stack_count, catalogue->frame_count) < TRACE_MAX_ITEMS - WIRE_PACKET_WORDS;
}

void catalogue_flush(struct catalogue *catalogue, buffer *out)
{
    put_bytes(out, catalogue->modules.items, catalogue->modules.count);
    catalogue->modules.count = 0;
    put_table_record(out, RECORD_FRAMES, &catalogue->frames);
    put_bytes(out, catalogue->symbols.items, catalogue->symbols.count);
    catalogue->symbols.count = 0;
    put_table_record(out, RECORD_STACKS, &catalogue->stacks);
}
