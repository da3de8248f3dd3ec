// Unpacks MiniDebugInfo: an xz-compressed ELF file in the section .gnu_debugdata, whose symbol table has the
// functions that the module does not export. Fedora and RHEL ship it in every binary.
#pragma once

#include "share/util/cursor.h"
#include "share/util/error.h"

#include <libelf.h>

#define MINI_DEBUG_INFO_SECTION ".gnu_debugdata"

struct mini_debug_info {
    Elf *elf;
    uint8_t *image;
};

// Call mini_debug_info_deinit even after a failure.
bool mini_debug_info_init(struct mini_debug_info *mini, struct cursor section, struct error *error);
void mini_debug_info_deinit(struct mini_debug_info *mini);
