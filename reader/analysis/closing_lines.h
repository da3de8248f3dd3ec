// Judges the RSS breakdown inside the reader, so that memattach's closing lines say what a report will.
#pragma once

#include "reader/record/recorder.h"

// There is one for the whole process.
struct rss_judge closing_lines_judge(void);
