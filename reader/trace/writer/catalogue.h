// Gives trace ids to the program's modules, frames and stacks, and writes their definitions.
#pragma once

#include "reader/trace/buffer.h"
#include "share/protocol/wire.h"
#include "share/util/id_map.h"

// A module while it is loaded.
struct placed_module {
    uint64_t start, end, bias, header;
    uint32_t id;
    bool is_ours, is_program, is_libc;
};

// Told of each new module and frame, so that their symbols can be looked up.
struct catalogue_listener {
    void (*module)(void *context, const struct placed_module *module, const char *path,
                   const struct build_id *build_id);
    void (*frame)(void *context, uint32_t frame, uint32_t module, uint64_t offset);
    void *context;
};

struct catalogue {
    struct catalogue_listener listener;
    VECTOR(struct placed_module) loaded; // by address
    struct id_map module_ids, frame_ids;
    struct id_map frames_by_address; // void once a module comes or goes
    struct id_map stack_ids; // by the library's hash
    struct id_map frames_by_name, frames_by_text; // named frames
    uint32_t module_count, frame_count, stack_count;

    // Not yet written.
    buffer modules, symbols;
    struct table_writer frames, stacks;
};

void catalogue_init(struct catalogue *catalogue, struct catalogue_listener listener);
void catalogue_deinit(struct catalogue *catalogue);

// After an exec, addresses and hashes mean something else.
void catalogue_forget_image(struct catalogue *catalogue);

// `path` is the module's, already made into a string.
void catalogue_load(struct catalogue *catalogue, const struct wire_module *module, const char *path);
void catalogue_unload(struct catalogue *catalogue, uint64_t start);

bool catalogue_is_in_libc(const struct catalogue *catalogue, uint64_t pc);

// For code that the library has not told of. The first fills in the module's id; `module` may be NULL
// in the second, which gives FRAME_NONE for a frame of ours.
void catalogue_identify_module(struct catalogue *catalogue, struct placed_module *module, const char *path,
                               const struct build_id *build_id);
uint32_t catalogue_frame_in(struct catalogue *catalogue, const struct placed_module *module, uint64_t pc,
                            enum frame_kind kind);

// A frame that comes with its own symbols. Equal ones share an id.
uint32_t catalogue_frame_of_text(struct catalogue *catalogue, enum frame_kind kind, const char *function,
                                 const char *file, uint32_t line);

// What the library calls such a frame. ID_NONE if it never said.
static inline uint32_t catalogue_named_frame(const struct catalogue *catalogue, uint64_t name)
{
    return id_map_find(&catalogue->frames_by_name, name);
}

// The stack that is `parent` with one more frame. `hash` names it.
uint32_t catalogue_extend_stack(struct catalogue *catalogue, uint32_t parent, uint64_t hash, uint32_t frame);

// False if the parent, or a named frame, is unknown.
bool catalogue_define_stacks(struct catalogue *catalogue, const struct wire_stack *stacks);

// ID_NONE if it was never defined.
static inline uint32_t catalogue_stack(const struct catalogue *catalogue, uint64_t hash)
{
    return id_map_find(&catalogue->stack_ids, hash);
}

// False once an id, or the list of loaded modules, is about to outgrow its limit.
bool catalogue_has_room(const struct catalogue *catalogue);

// Appends the records that define what is new.
void catalogue_flush(struct catalogue *catalogue, buffer *out);
