// Attaching and detaching under -p: the order of the steps.
#pragma once

#include "attach/record/recording.h"

// `join_address` is empty where the program cannot reach us. `warning` gets a text only if there is one.
bool hooking_attach(struct recording *recording, const struct setup *setup, const char *join_address,
                    struct error *warning, struct error *error);

// Takes the jumps out and frees the library's memory. Nothing to do if the program has ended.
bool hooking_detach(struct recording *recording, struct error *error);
