// Says how memattach and the tracking library recognise CPython, and which of its functions are hooked.
#pragma once

// A module that exports this symbol holds the runtime.
#define PYTHON_MARKER "PyMem_SetAllocator"

// These exported functions are hooked. The runtime's hook is given a function's position in this list.
#define PYTHON_HOOKED(X) X(PyThreadState_Clear)
