// A module that the dynamic loader has mapped: its segments, exported symbols, build-id and unwind tables.
// Safe inside the loader, even before relocation. The module must stay loaded, since whatever its program
// headers call readable is read without asking the kernel, which is slow during an attach.
#pragma once

#include "preload/base/memory.h"
#include "share/elf/build_id.h"
#include "share/elf/eh_frame.h"
#include "share/elf/image.h"

#include <link.h>

struct code_range {
    uintptr_t start, size;
};

static inline bool code_range_has(struct code_range range, uintptr_t address)
{
    return address - range.start < range.size;
}

struct loaded_module {
    const struct link_map *link; // NULL unless it came from module_init
    struct elf_segments segments;
    struct elf_image image;
};

// Returns false if the module's ELF header cannot be found, or if it has no code.
bool module_init(struct loaded_module *module, const struct link_map *link);
// Does the same for the dynamic loader itself, given the address of its r_debug.
bool module_init_loader(struct loaded_module *module, uintptr_t loader_debug);
bool module_init_vdso(struct loaded_module *module);

static inline struct code_range code_range_of(const struct loaded_module *module)
{
    return (struct code_range){module->image.code_start, module->image.code_end - module->image.code_start};
}

// The address is 0 unless the module itself defines and exports the symbol.
struct symbol module_symbol(const struct loaded_module *module, const char *name);

// Copies nothing, and returns false, unless the whole range is readable. It makes no system call within the
// module, which may be NULL.
bool module_read(const struct loaded_module *module, void *bytes, uintptr_t address, size_t size);

static inline bool read_if_mapped(void *bytes, uintptr_t address, size_t size)
{
    return module_read(NULL, bytes, address, size);
}

// Returns the PROT_ bits that the range has after relocation, or 0 unless one segment holds all of it.
int module_protection(const struct loaded_module *module, uintptr_t address, size_t size);

// Returns the part of the segment that comes from the file, or an empty cursor if that is not readable.
struct cursor module_content(const struct loaded_module *module, const Elf64_Phdr *segment);

struct build_id module_build_id(const struct loaded_module *module);
struct eh_frame_tables module_unwind_tables(const struct loaded_module *module);
