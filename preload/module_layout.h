// Finds a loaded module's extent, build-id and unwind tables in its program headers.
// Safe inside the loader; asks the kernel before it reads a page that might be missing.
#pragma once

#include "share/elf/eh_frame.h"
#include "share/util/build_id.h"

#include <link.h>

struct module_layout {
    const struct link_map *link;
    uintptr_t header;
    uintptr_t start, end; // of its code alone: another module may lie between its segments
    struct build_id build_id;
    struct eh_frame_tables tables;
};

bool module_layout_find(const struct link_map *link, struct module_layout *layout);
