#include "preload/runtimes/runtime.h"

const struct runtime lua_runtime = {0};
