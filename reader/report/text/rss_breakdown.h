// The end of the text report: the RSS breakdown, and the other sources that the trace has.
#pragma once

#include "reader/report/text/printer.h"

void print_breakdown(const struct printer *printer);
void print_other_sources(const struct printer *printer);
