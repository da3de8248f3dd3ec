// The text format, for people. It gives the totals first, and then the sites behind them.
#pragma once

#include "reader/report/report.h"

void report_text(const struct report *report);
