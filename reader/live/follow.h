// memreport --follow: a view like top's of traces that are growing.
#pragma once

#include "reader/report/options.h"

// The query's files are open.
bool live_follow(struct report_options *options, struct error *error);
