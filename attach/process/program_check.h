// Tells from a program's file, before anything is touched, whether the library can work in it.
#pragma once

#include "share/util/error.h"

#include <gelf.h>

// libelf reads a symbol table and its names whole, and a sparse file can claim any size for them.
bool elf_table_is_sane(Elf *elf, const GElf_Shdr *table);

// For a running program. Passes a file that cannot be read (-1) or understood.
bool program_check_running(int fd, struct error *error);

// For one that the process `starter` is about to exec with LD_PRELOAD. `located` may be an O_PATH
// descriptor. A script's interpreter is looked up below `root`.
bool program_check_start(pid_t starter, int located, int root, struct error *error);
