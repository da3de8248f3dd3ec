// Opens ELF files, and finds the separate debug files that belong to them.
#pragma once

#include "share/util/build_id.h"

#include <elfutils/libdw.h>
#include <gelf.h>

// Maps the file, so that `fd` may be closed afterwards. NULL if it is not ELF.
Elf *elf_file_open(int fd);

// `elf` may be NULL.
struct build_id elf_file_build_id(Elf *elf);

// True if it is an ELF file with this build-id, or with none where `build_id` is empty.
bool elf_file_matches(int fd, const struct build_id *build_id);

// Opens an O_PATH descriptor, and closes it. -1 unless it is a regular file that matches so.
int elf_file_if_matching(int located, const struct build_id *build_id);

Elf_Scn *elf_file_section(Elf *elf, const char *name, GElf_Shdr *header);

bool elf_file_has_dwarf(Elf *elf);

// Looks by build-id and by debuglink, in the program's root and then among our own debug files.
// `elf` may be NULL, where the module's file is gone. NULL if there is none that matches.
Elf *elf_file_find_debug(Elf *elf, int root, const char *path, const struct build_id *build_id);

// Also attaches the file that dwz has moved shared data to. NULL if there is no usable DWARF.
Dwarf *elf_file_open_dwarf(Elf *elf, int root);
// Closes that file too, but not `elf`. `dwarf` may be NULL.
void elf_file_close_dwarf(Dwarf *dwarf);
