#include "preload/runtimes/runtime.h"

const struct runtime python_runtime = {0};
