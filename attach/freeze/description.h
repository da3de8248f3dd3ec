// Builds the file that describes a frozen program to the reader. share/protocol/frozen.h defines its format.
#pragma once

#include "attach/freeze/map.h"
#include "attach/process/activity.h"

struct description {
    int fd;
    uint64_t size;
    VECTOR(struct thread_registers) threads;
    VECTOR(struct freeze_mapping) saved; // sorted by address
    range_list own;
    VECTOR(uint64_t) kernel_words;
    // These are as in frozen_header.
    bool is_running;
    uint64_t shared_room;
};

bool description_init(struct description *description, struct error *error);
void description_deinit(struct description *description);

// `registers` are the program's registers for the thread, which differ from the current ones in a borrowed
// thread. They are NULL for a thread that was left `asleep` in the kernel.
void description_add_thread(struct description *description, pid_t tid, const struct activity *asleep,
                            const struct cpu_registers *registers);

// Adds the user data of the program's epoll instances and POSIX timers, which is often its only pointer to a
// block.
void description_add_kernel_words(struct description *description, const struct target *target);

// Saves the mapping's current content. Its path must stay valid until description_finish.
bool description_save(struct description *description, const struct target *target,
                      const struct freeze_mapping *mapping);

// These are its steps. The region's `saved_at` must be the description's size until it has been added.
bool description_store(struct description *description, const struct target *target,
                       const struct frozen_region *region, struct range part);
void description_add_saved(struct description *description, const struct freeze_mapping *mapping);

// Writes the tables. Saved mappings replace the parts of `map` that they overlap.
bool description_finish(struct description *description, const struct freeze_map *map, struct error *error);
