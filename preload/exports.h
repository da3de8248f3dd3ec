// Finds the symbols that a loaded module exports. Safe inside the loader, also before relocation.
#pragma once

#include "share/patch/elf_image.h"

struct exports {
    struct elf_image image;
};

// `header` is where the module's ELF header is mapped.
bool exports_init(struct exports *exports, uintptr_t header);

// Address 0 unless the module itself defines it.
struct symbol exports_find(const struct exports *exports, const char *name);

// False, with nothing copied, unless all of it is mapped. Costs a system call for each page.
bool read_if_mapped(void *bytes, uintptr_t address, size_t size);
