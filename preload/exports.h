// Finds the symbols that a loaded module exports. Safe inside the loader, also before relocation.
#pragma once

#include "share/patch/elf_image.h"

// Asking the kernel about a page is slow during an attach, where each system call stops the thread twice.
struct readable_pages {
    uintptr_t starts[8];
};

struct exports {
    struct elf_image image;
    struct readable_pages *known; // NULL to ask afresh at each look-up
};

// `header` is where the module's ELF header is mapped. `known` starts zeroed, and is only for as long as
// the loader's lock is held.
bool exports_init(struct exports *exports, uintptr_t header, struct readable_pages *known);

// Address 0 unless the module itself defines it.
struct symbol exports_find(const struct exports *exports, const char *name);

// False, with nothing copied, unless all of it is mapped. Costs a system call for each page.
bool read_if_mapped(void *bytes, uintptr_t address, size_t size);
