#include "preload/runtimes/runtime.h"

const struct runtime postgres_runtime = {0};
