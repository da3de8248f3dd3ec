// Where a program's roots can lie: its modules, its threads' local data and their stacks. All that is needed
// of the program's memory is copied here, so that roots can be named after it has been released.
#pragma once

#include "frames.h"
#include "reader/heap/space.h"
#include "share/elf/build_id.h"

struct loaded_module {
    uint64_t start, end, bias;
    const char *path;
    int fd; // -1 if its file is gone or has changed
};

struct stack_copy {
    struct registers registers;
    uint64_t size;
    uint8_t *bytes; // from the stack pointer on
    bool is_main;
};

struct places {
    int root; // the folder below which the program's files lie, or -1
    VECTOR(struct loaded_module) modules; // by address
    VECTOR(struct stack_copy) stacks;
    range_list thread_areas; // each thread's local data and control block, merged
    range_list program_thread_data; // the part of that which the first module defines
};

// A call in progress. Its variables lie between `at.sp` and `end`, which is its canonical frame address.
struct call_frame {
    struct registers at;
    uint64_t end;
};

typedef VECTOR(struct call_frame) call_frame_list;

// `root` must stay open.
void places_init(struct places *places, struct space *space, int root);
void places_deinit(struct places *places);

// Returns NULL if no module has the address.
const struct loaded_module *places_module(const struct places *places, uint64_t address);

// Unwinds the copies of the stacks.
call_frame_list places_frames(const struct places *places);
