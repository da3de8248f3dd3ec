// Hooks the functions in share/protocol/mapping_calls.h. The hook mostly runs inside malloc, with malloc's
// locks held.
#pragma once

#include "preload/base/call.h"

call_hook hook_mapping;
