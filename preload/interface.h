// The library's one export, and the calls that memattach makes through it under -p.
#pragma once

#include "share/protocol/library.h"

extern struct library_interface library_interface __asm__(LIBRARY_SYMBOL_NAME)
    __attribute__((visibility("default")));

// Fills in the addresses that memattach reads.
void interface_init(void);
