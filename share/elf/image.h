// Reads an ELF module as the loader left it in memory, which works even when its file is gone. The bytes are
// the program's, so nothing in them is trusted. It needs only libc, so preload/ may use it.
#pragma once

#include <elf.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A module's program headers. `bias` is what the loader added to their addresses.
struct elf_segments {
    const Elf64_Phdr *first, *end;
    uint64_t bias;
};

// `header` is the address at which the module's ELF header is mapped.
struct elf_segments elf_segments_of(const Elf64_Phdr *first, size_t count, uint64_t header);

// Returns the next segment after `previous` that has this type and all of these PF_ flags, or NULL.
// A `previous` of NULL starts at the first.
const Elf64_Phdr *elf_next_segment(const struct elf_segments *segments, const Elf64_Phdr *previous,
                                   uint32_t type, uint32_t flags);

struct byte_source {
    bool (*read)(void *context, uint64_t address, void *bytes, size_t size);
    void *context;
};

struct elf_image {
    uint64_t start, end, bias;
    // The kernel leaves gaps between a module's segments, and other modules may be loaded into them. So only
    // this narrower range decides which module an address belongs to.
    uint64_t code_start, code_end;
    uint64_t eh_frame_index; // 0 if it has none
    uint64_t symbols, strings, gnu_hash, sysv_hash;
};

struct symbol {
    uint64_t address, size;
};

// `header` is the address at which the module's ELF header is mapped.
bool elf_image_init(struct elf_image *image, const struct byte_source *source, uint64_t header);

// Finds a function or variable that the module defines and exports. The address is 0 if there is none.
struct symbol elf_image_find(const struct elf_image *image, const struct byte_source *source,
                             const char *name);

// Returns the number of entries in the module's dynamic symbol table.
uint32_t elf_image_symbol_count(const struct elf_image *image, const struct byte_source *source);
