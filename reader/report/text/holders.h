// The text report's lines about holders: the paths that hold the most, and what holds a site's blocks.
#pragma once

#include "reader/report/holder_summary.h"
#include "reader/report/text/printer.h"

// Prints the leading paths between `before` and `after`, or nothing if there are none.
void print_holders(const struct printer *printer, const char *before, const char *after);

// Prints the totals of a recording under --by=holder.
void print_held_totals(const struct printer *printer);

// `holders` are those of one site.
void print_held_by(const struct printer *printer, const struct holder_paths *paths, struct share_run holders);
