// Keeps the code map and the reader in step with the dynamic loader's list of modules.
#pragma once

#include "preload/exports.h"
#include "preload/session.h"

#include <link.h>

static inline bool loader_exports_init(struct exports *loader, const struct session *session)
{
    return exports_init(loader, ((const struct r_debug *)session->settings.loader_debug)->r_ldbase, true);
}

// Records the modules that came and went since the last scan. False if there is no room for one.
// The list must hold still: call it with the loader's lock, or with no other thread alive.
bool loader_scan(struct recorder *recorder);

// Before the first scan, with the loader's lock: adds those that dl_iterate_phdr lists. Unlike a scan this
// makes no system call for each, which during an attach would stop the thread twice.
bool loader_add_listed(struct recorder *recorder);

bool loader_with_lock(bool (*work)(struct recorder *), struct recorder *recorder);

// Replaces _dl_debug_state, which the loader calls before and after each change, for debuggers.
void hook_loader(uintptr_t, uintptr_t, uintptr_t, uintptr_t, void (*original)(void));
