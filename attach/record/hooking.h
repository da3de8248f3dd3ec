// Carries out the steps of an attach and a detach under -p, in their order.
#pragma once

#include "attach/record/handshake/listener.h"
#include "attach/record/recording.h"

// `handshake_address` is empty if the program cannot reach us. `warning` is left unchanged if there is
// nothing to warn of. It does not wait long for a safe point once a descriptor in `others` is ready.
bool hooking_attach(struct recording *recording, const struct setup *setup, const char *handshake_address,
                    const poll_list *others, struct error *warning, struct error *error);

// Removes the jumps and frees the library's memory. Does nothing if the program has ended.
bool hooking_detach(struct recording *recording, struct error *error);
