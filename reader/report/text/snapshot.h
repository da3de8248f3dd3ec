// The text report's tables for a snapshot, which replace the totals and curves of a recording.
#pragma once

#include "reader/report/text/printer.h"

void print_snapshot(const struct printer *printer);
