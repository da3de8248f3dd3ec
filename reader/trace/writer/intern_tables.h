// Gives trace ids to the program's modules, frames and stacks, and writes their definitions.
#pragma once

#include "reader/trace/buffer.h"
#include "share/protocol/wire.h"
#include "share/util/id_map.h"
#include "share/util/ranges.h"

// A module at the address where it is loaded.
struct placed_module {
    uint64_t start, end, bias, header;
    uint32_t id;
    bool is_ours, is_program;
    uint64_t arena_size; // see struct allocator; 0 unless the module provides an allocator that has one
    uint64_t serial; // see struct wire_module
};

// These are called for each new module and frame, so that their symbols can be looked up.
struct intern_tables_listener {
    void (*module)(void *context, const struct placed_module *module, const char *path,
                   const struct build_id *build_id);
    void (*frame)(void *context, uint32_t frame, uint32_t module, uint64_t offset);
    void *context;
};

struct intern_tables {
    struct intern_tables_listener listener;
    VECTOR(struct placed_module) loaded; // by address
    struct id_map module_ids, frame_ids;
    struct id_map frames_by_address; // a cache, cleared when a module is loaded or unloaded
    struct id_map stack_ids; // by the library's hash
    struct id_map frames_by_name, frames_by_text; // named frames
    uint32_t module_count, frame_count, stack_count;
    bool has_unnamed_modules; // there were too many, so the further ones count as code without a file

    // These hold the definitions that are not yet written.
    buffer modules, symbols;
    struct table_writer frames, stacks;
};

void intern_tables_init(struct intern_tables *tables, struct intern_tables_listener listener);
void intern_tables_deinit(struct intern_tables *tables);

// Forgets all addresses and hashes, which mean something else after an exec.
void intern_tables_forget_image(struct intern_tables *tables);

// `path` replaces the path in `module`, which has no terminating NUL. The module replaces those that it
// overlaps, unless one of them is as new.
void intern_tables_load(struct intern_tables *tables, const struct wire_module *module, const char *path,
                        uint64_t arena_size);
void intern_tables_unload(struct intern_tables *tables, uint64_t serial);

// Returns the loaded module that contains the address, or NULL.
const struct placed_module *intern_tables_module_at(const struct intern_tables *tables, uint64_t pc);

// These two are for code that the library has not reported. The first fills in the module's id. The second
// accepts a NULL module, and returns FRAME_NONE for a frame in the tracking library.
void intern_tables_identify_module(struct intern_tables *tables, struct placed_module *module,
                                   const char *path, const struct build_id *build_id);
uint32_t intern_tables_frame_in(struct intern_tables *tables, const struct placed_module *module, uint64_t pc,
                                enum frame_kind kind);

// Adds the last byte of each call that is a frame in a loaded module, with the frame's id as its value.
void intern_tables_list_calls(const struct intern_tables *tables, range_list *calls);

// Returns the id of a frame that comes with its own symbols. Equal frames share an id.
uint32_t intern_tables_frame_of_text(struct intern_tables *tables, enum frame_kind kind, const char *function,
                                     const char *file, uint32_t line);

// Finds such a frame by the library's name for it. Returns ID_NONE if the library never defined it.
static inline uint32_t intern_tables_named_frame(const struct intern_tables *tables, uint64_t name)
{
    return id_map_find(&tables->frames_by_name, name);
}

// Returns the stack that is `parent` with one more frame, and stores it under `hash`.
uint32_t intern_tables_extend_stack(struct intern_tables *tables, uint32_t parent, uint64_t hash,
                                    uint32_t frame);

// Returns false if the parent or a named frame is unknown.
bool intern_tables_define_stacks(struct intern_tables *tables, const struct wire_stack *stacks);

// Returns ID_NONE if the stack was never defined.
static inline uint32_t intern_tables_stack(const struct intern_tables *tables, uint64_t hash)
{
    return id_map_find(&tables->stack_ids, hash);
}

// Returns false once the id of a stack or a frame is about to exceed its limit.
bool intern_tables_has_room(const struct intern_tables *tables);

// Appends the records that define the new modules, frames and stacks.
void intern_tables_flush(struct intern_tables *tables, buffer *out);
