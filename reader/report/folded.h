// The folded format that flame graph tools read. Each stack is a line "root;...;leaf COST". With a base, the
// line ends in "BASE COST".
#pragma once

#include "reader/report/report.h"

void report_folded(const struct report *report);
