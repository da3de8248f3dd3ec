// Says how memattach and the tracking library recognise PostgreSQL's server, and which of its functions are
// hooked.
#pragma once

// A module that exports this symbol holds the runtime.
#define POSTGRES_MARKER "TopMemoryContext"

// These exported functions are hooked. They create memory contexts, so each type of context is found when it
// is first used.
#define POSTGRES_HOOKED(X) \
    X(AllocSetContextCreateInternal) X(GenerationContextCreate) X(SlabContextCreate) X(BumpContextCreate)
