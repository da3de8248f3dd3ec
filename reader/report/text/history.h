// Prints what happened to a folder's service: its restarts with their causes, and the unwatched times.
#pragma once

#include "reader/report/text/printer.h"

// Prints a line of `width` characters to stand beneath the curves, unless nothing has happened.
void print_history_marks(const struct printer *printer, int indent, size_t width);

void print_history(const struct printer *printer);
