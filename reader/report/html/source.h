// One source's data for the HTML report, as reader/report/html/page/data.js describes it.
#pragma once

#include "reader/report/html/json.h"
#include "reader/report/report.h"

// `most_nodes` bounds each tree, and so the size of the data.
void html_put_source(struct packed_json *json, const struct report *report, size_t most_nodes);
