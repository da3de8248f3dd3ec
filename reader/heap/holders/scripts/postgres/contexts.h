// PostgreSQL's memory contexts, read by their structure. Each chunk of an AllocSet becomes a block, so that
// variables hold chunks and not the large blocks around them. A path starts with the name of its context.
#pragma once

#include "reader/heap/holders/scripts/runtime.h"

extern const struct script_runtime postgres_runtime;
