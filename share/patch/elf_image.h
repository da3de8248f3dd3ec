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
