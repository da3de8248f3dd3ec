// Keeps dead objects off Python's free lists. An object that is taken from
// one passes no allocator, so a leak would be charged to whichever line allocated that memory for another
// object.
#pragma once

#include "preload/base/module.h"

// Python's types must be ready, and the layout checked. Neither needs the GIL. The lists are also restored
// when that session ends by itself.
void python_free_lists_bypass(const struct loaded_module *module, const struct r_debug *loader,
                              uint64_t session_id);
void python_free_lists_restore(bool module_is_gone);
