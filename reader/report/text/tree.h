// The text report's call tree, which is top-down, or bottom-up with --reverse.
#pragma once

#include "reader/report/text/printer.h"

void print_tree(const struct printer *printer);
