// Lists the blocks of pymalloc, CPython's allocator for up to 512 bytes.
#pragma once

#include "reader/heap/holders/scripts/script_blocks.h"
#include "reader/heap/holders/scripts/script_memory.h"

void pymalloc_add_blocks(struct script_blocks *blocks, struct script_memory *memory, const struct heap *heap);
