// Reads an ELF module as the loader left it in memory, which works when its file is gone.
// The bytes are the program's, so nothing in them is trusted. Needs only libc, so preload/ may use it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct byte_source {
    bool (*read)(void *context, uint64_t address, void *bytes, size_t size);
    void *context;
};

struct elf_image {
    uint64_t start, end, bias;
    // The kernel leaves gaps between a module's segments, and other modules may be loaded into them.
    // So it is this narrower range that says whose an address is.
    uint64_t code_start, code_end;
    uint64_t eh_frame_index; // 0 if it has none
    uint64_t symbols, strings, gnu_hash, sysv_hash;
};

struct symbol {
    uint64_t address, size;
};

// `header` is where its ELF header is mapped.
bool elf_image_init(struct elf_image *image, const struct byte_source *source, uint64_t header);

// A function or variable that the module defines and exports; address 0 if there is none.
struct symbol elf_image_find(const struct elf_image *image, const struct byte_source *source,
                             const char *name);

// How many entries its table of exported symbols has.
uint32_t elf_image_symbol_count(const struct elf_image *image, const struct byte_source *source);
