// What a space tells of its ELF modules.
#pragma once

#include "reader/heap/space.h"

// The first region of the module that the address lies in, its zeroed data included; or NULL.
// `offset` gets the address as the module's file has it.
const struct region *module_at(struct space *space, uint64_t address, uint64_t *offset);

// "MODULE+0xOFFSET". The caller frees it.
char *module_place(struct space *space, uint64_t address);

// The file behind a region, if that below `root` is the one that was mapped; or -1.
int module_open_file(const struct space *space, const struct region *region, int root);

bool module_is_code(struct space *space, uint64_t address);

// The file name of a module other than glibc that defines malloc, or NULL.
const char *module_with_own_malloc(struct space *space);
