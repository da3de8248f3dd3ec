// Records Ruby: script frames, and the collector's runs.
#pragma once

#include "preload/events/runtime.h"

extern const struct runtime ruby_runtime;
