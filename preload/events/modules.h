// Tells the reader which modules are loaded. It must know a module before any stack that has a frame in it,
// so whatever a gap has dropped is sent by the next thread that defines a stack. For a thread inside a hook.
#pragma once

#include "preload/base/module.h"
#include "preload/events/session.h"

// The loader's lock must be held for these two. The first precedes code_map_add, and returns whether the
// reader was told. The second follows code_map_remove.
bool modules_send(struct recorder *recorder, const struct loaded_module *module, uint32_t serial);
void modules_send_gone(struct recorder *recorder, struct code_module *module);

// Leaves the sending of a module to modules_send_missing.
void modules_send_later(struct session *session, struct code_module *module);

bool modules_send_missing_slowly(struct recorder *recorder);

// Returns false if the reader still lacks a record.
static inline bool modules_send_missing(struct recorder *recorder)
{
    return likely(!atomic_load(&recorder->session->missing_module_records)) ||
           modules_send_missing_slowly(recorder);
}
