// memreport --follow: the main loop of a view, like top's, of traces that are growing.
#pragma once

#include "reader/report/command/options.h"

// The query's files must be open.
bool live_follow(struct report_options *options, struct error *error);
