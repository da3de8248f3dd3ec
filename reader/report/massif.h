// Valgrind's massif format: the heap over time, with call trees at the peak and at the end.
#pragma once

#include "reader/report/report.h"

void report_massif(const struct report *report);
