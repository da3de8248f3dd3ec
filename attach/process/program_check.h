// Checks from a program's file whether the tracking library can work in it, before anything is changed.
#pragma once

#include "share/util/error.h"

#include <gelf.h>

// Returns NULL for a descriptor of -1. The file is read and not mapped, because the program could truncate
// it.
Elf *elf_open(int fd);

// Checks the size of a symbol table and its names. libelf reads them whole, and a sparse file can claim any
// size for them.
bool elf_table_is_sane(Elf *elf, const GElf_Shdr *table);

// Checks the file of a running program. A file that cannot be read (-1) or parsed passes.
bool program_check_running(int fd, struct error *error);

// Checks a program that the process `starter` is about to exec with LD_PRELOAD. `located` may be an O_PATH
// descriptor. A script's interpreter is looked up below `root`.
bool program_check_start(pid_t starter, int located, int root, struct error *error);

// Does the same, but also refuses a file that cannot be read or is of an unknown kind, with this code. Such a
// program might keep our variables and pass them on.
enum { PROGRAM_IS_UNKNOWN = -1 };
bool program_check_exec(pid_t starter, int located, int root, struct error *error);
