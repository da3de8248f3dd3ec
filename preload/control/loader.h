// Keeps the unwinder's code map and the reader up to date with the dynamic loader's list of modules.
#pragma once

#include "preload/events/session.h"

// Records the modules that were loaded or unloaded since the last scan. The list must not change meanwhile,
// so the caller holds the lock of dlopen or is the only thread.
void loader_scan(struct recorder *recorder);

// Hooks _dl_debug_state, which the loader calls before and after each change to notify debuggers.
void hook_loader(uintptr_t, uintptr_t, uintptr_t, uintptr_t, void (*original)(void));
