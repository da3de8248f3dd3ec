// The lines format: events by source line, laid out like the report of Tarantool's memprof.
#pragma once

#include "reader/report/report.h"

void report_lines(const struct report *report);
