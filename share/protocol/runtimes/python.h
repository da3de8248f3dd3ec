// How memattach and the library recognise this runtime, and which of its functions they patch.
#pragma once

// A module that exports this symbol holds the runtime.
#define PYTHON_MARKER "PyMem_SetAllocator"

// Exported functions, each as X(name). The runtime's hook gets the position in this list.
#define PYTHON_HOOKED(X)
