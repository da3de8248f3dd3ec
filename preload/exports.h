// Finds the symbols that a loaded module exports. Safe inside the loader, also before relocation.
#pragma once

#include "share/patch/elf_image.h"

struct exports {
    struct elf_image image;
    // Unless 0, the header of a module that stays loaded. What its program headers call readable is then read
    // without asking the kernel, which is slow during an attach.
    uintptr_t trusted_header;
};

// `header` is where the module's ELF header is mapped. It stays loaded while the loader's lock is held, and
// so does a runtime for as long as we may call it.
bool exports_init(struct exports *exports, uintptr_t header, bool stays_loaded);

// Address 0 unless the module itself defines it.
struct symbol exports_find(const struct exports *exports, const char *name);

// False, with nothing copied, unless all of it is mapped. Costs a system call for each page.
bool read_if_mapped(void *bytes, uintptr_t address, size_t size);
// The same, but free of cost within a trusted module. `exports` may be NULL.
bool exports_read(const struct exports *exports, void *bytes, uintptr_t address, size_t size);
