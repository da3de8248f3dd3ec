// The pprof format: a gzipped protocol buffer with the four sample types of a Go heap profile. A base's
// samples are negative, as pprof's own -diff_base makes them.
//
// The encoding takes two short functions on top of the trace's varints. protobuf-c would need a code
// generator or 1,100 generated lines, and took 1.7 times the instructions to encode the samples.
#pragma once

#include "reader/report/report.h"

void report_pprof(const struct report *report);
