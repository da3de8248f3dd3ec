// Finds a loaded module's extent, build-id and unwind tables in its program headers.
// Safe inside the loader; asks the kernel before it reads a page that might be missing.
#pragma once

#include "share/unwind/eh_frame.h"
#include "share/util/build_id.h"

#include <link.h>

struct module_layout {
    uintptr_t header;
    uintptr_t start, end; // of its code alone: another module may lie between its segments
    struct build_id build_id;
    struct eh_frame_tables tables;
};

// `listed` is what dl_iterate_phdr says of the module, which spares the asking; or NULL.
bool module_layout_find(const struct link_map *link, const struct dl_phdr_info *listed,
                        struct module_layout *layout);
