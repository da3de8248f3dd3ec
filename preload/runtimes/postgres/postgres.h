// Records PostgreSQL: the chunks in its memory contexts.
#pragma once

#include "preload/events/runtime.h"

extern const struct runtime postgres_runtime;
