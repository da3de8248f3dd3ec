// How memattach and the library recognise PostgreSQL's server, and which of its functions they patch.
#pragma once

// A module that exports this symbol holds the runtime.
#define POSTGRES_MARKER "TopMemoryContext"

// Exported functions, each as X(name). They make contexts, whose types are thus found as they are used.
#define POSTGRES_HOOKED(X) \
    X(AllocSetContextCreateInternal) X(GenerationContextCreate) X(SlabContextCreate) X(BumpContextCreate)
