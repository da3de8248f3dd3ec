// The hook on _exit, which holds the program for a scan under --find-leaks.
#pragma once

#include "preload/call.h"

call_hook hook_exit;
