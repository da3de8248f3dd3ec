// Opens ELF files, and reads their build-ids, sections and symbols.
#pragma once

#include "share/elf/build_id.h"

#include <elfutils/libdw.h>
#include <gelf.h>

// Maps the file, so that `fd` may be closed afterwards. Returns NULL if it is not ELF.
Elf *elf_file_open(int fd);

// A supplementary file of DWARF 5 has its checksum instead. `elf` may be NULL.
struct build_id elf_file_build_id(Elf *elf);

// Returns true for an ELF file with this build-id, or with none if `build_id` is empty.
bool elf_file_matches(int fd, const struct build_id *build_id);

// Opens the file behind an O_PATH descriptor, and closes that descriptor. Returns -1 unless the file is
// regular and matches the build-id.
int elf_file_if_matching(int located, const struct build_id *build_id);

Elf_Scn *elf_file_section(Elf *elf, const char *name, GElf_Shdr *header);

// The cursor is at NULL if there is no such section.
struct cursor elf_file_content(Elf *elf, const char *section);

// DWARF 5's link between a file and its supplementary file. Both have one, with the same checksum.
struct debug_sup {
    const char *name; // NULL if there is no link
    bool is_supplementary;
    struct build_id checksum;
};

struct debug_sup elf_file_debug_sup(Elf *elf);

bool elf_file_has_dwarf(Elf *elf);

// A position in one of a file's symbol tables.
struct elf_symbols {
    Elf *elf;
    Elf_Data *data; // NULL if the file has no such table
    GElf_Shdr header;
    int next;
};

// `table` is ".symtab" or ".dynsym". `elf` may be NULL.
struct elf_symbols elf_symbols_open(Elf *elf, const char *table);

// Takes the next symbol, and returns its name, which may be empty. Returns NULL after the last.
const char *elf_symbols_next(struct elf_symbols *symbols, GElf_Sym *symbol);
