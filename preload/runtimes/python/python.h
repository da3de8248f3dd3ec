// Records CPython: script frames, and the objects of its allocator.
#pragma once

#include "preload/events/runtime.h"

extern const struct runtime python_runtime;
