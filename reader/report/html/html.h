// The HTML format: one self-contained page, made of the files in page/ and the data of every source.
#pragma once

#include "reader/report/report.h"

void report_html(const struct report *report);
