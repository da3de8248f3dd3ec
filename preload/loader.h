// Keeps the code map and the reader in step with the dynamic loader's list of modules.
#pragma once

#include "preload/exports.h"
#include "preload/session.h"

#include <link.h>

static inline bool loader_exports_init(struct exports *loader, const struct session *session)
{
    return exports_init(loader, ((const struct r_debug *)session->settings.loader_debug)->r_ldbase, NULL);
}

// Records the modules that came and went since the last scan. False if there is no room for one.
// The list must hold still: call it with the lock of dlopen, or with no other thread alive.
bool loader_scan(struct recorder *recorder);

// Replaces _dl_debug_state, which the loader calls before and after each change, for debuggers.
void hook_loader(uintptr_t, uintptr_t, uintptr_t, uintptr_t, void (*original)(void));
