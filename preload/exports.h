// Finds the symbols that a loaded module exports. Safe inside the loader, also before relocation.
#pragma once

#include "share/elf/image.h"

#include <link.h>

// Only for a module that stays loaded: under the loader's lock, or a runtime for as long as we may call it.
// What its program headers call readable is read without asking the kernel, which is slow during an attach.
struct exports {
    struct elf_image image;
    uintptr_t header; // where its ELF header is mapped
    const struct link_map *link; // NULL for the loader
};

bool exports_init(struct exports *exports, uintptr_t header, const struct link_map *link);

// Address 0 unless the module itself defines it.
struct symbol exports_find(const struct exports *exports, const char *name);

// False, with nothing copied, unless all of it is mapped. Costs a system call for each page.
bool read_if_mapped(void *bytes, uintptr_t address, size_t size);
// The same, but free of cost within the module. `exports` may be NULL.
bool exports_read(const struct exports *exports, void *bytes, uintptr_t address, size_t size);
