// The hook on the functions in share/protocol/mapping_calls.h. It mostly runs inside malloc, with its locks
// held.
#pragma once

#include "preload/call.h"

call_hook hook_mapping;
