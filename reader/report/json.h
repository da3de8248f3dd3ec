// The JSON format, for programs. Later versions may add keys, but must not change any.
#pragma once

#include "reader/report/report.h"

void report_json(const struct report *report);
