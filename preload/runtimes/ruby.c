#include "preload/runtimes/runtime.h"

const struct runtime ruby_runtime = {0};
