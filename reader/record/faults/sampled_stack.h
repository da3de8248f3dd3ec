// Unwinds the copy of a stack that the kernel took with a sample.
#pragma once

#include "frames.h"
#include "reader/record/faults/files.h"

// `copy` starts at the stack pointer; `is_partial` says that it ends because there was no more room.
// Returns the stack's id in the trace.
uint32_t sampled_stack_identify(struct mapped_files *files, struct registers registers, struct cursor copy,
                                bool is_partial);
