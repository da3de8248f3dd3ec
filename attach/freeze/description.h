// Builds the file of share/protocol/frozen.h.
#pragma once

#include "attach/freeze/map.h"
#include "attach/process/activity.h"

struct description {
    int fd;
    uint64_t size;
    VECTOR(struct thread_registers) threads;
    VECTOR(struct freeze_mapping) saved; // by address
    VECTOR(struct span) own;
    VECTOR(uint64_t) kernel_words;
};

bool description_init(struct description *description, struct error *error);
void description_deinit(struct description *description);

// `registers` are the thread's own, which a borrowed one does not have just now. NULL for one that is
// `asleep` in the kernel and was not stopped.
void description_add_thread(struct description *description, pid_t tid, const struct activity *asleep,
                            const struct cpu_registers *registers);

// What the program has told its epoll instances to hand back is often its only pointer to a block.
void description_add_epoll_data(struct description *description, pid_t id);

// Keeps the mapping's present content. Its path must last until description_finish.
bool description_save(struct description *description, const struct target *target,
                      const struct freeze_mapping *mapping);

// What was saved takes the place of the mappings that it overlaps.
bool description_finish(struct description *description, const struct freeze_map *map, struct error *error);
