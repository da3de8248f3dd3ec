// Implements memattach watch, which keeps a service recorded in a folder.
#pragma once

#include "attach/record/recording.h"

// Returns memattach's exit status.
int watch_main(struct setup *setup);
