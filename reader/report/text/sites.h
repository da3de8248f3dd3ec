// The text report's lists of groups and of sites. Growing sites come first, and then the costliest.
#pragma once

#include "reader/report/text/printer.h"

void print_groups(const struct printer *printer);
void print_sites(const struct printer *printer);
