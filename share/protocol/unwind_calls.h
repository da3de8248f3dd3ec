// Lists the functions by which a program tells libgcc or LLVM's libunwind of unwind data for generated code.
// Each takes the data as its first argument.
#pragma once

// This is the datum of a HOOK_UNWIND_DATA.
enum unwind_call { UNWIND_REGISTER, UNWIND_REGISTER_LIST, UNWIND_DEREGISTER };

// Both unwinders export this.
#define UNWIND_MARKER "__register_frame"
