// Writes one source's data for the HTML page. page/data.js describes the data.
#pragma once

#include "reader/report/json_writer.h"
#include "reader/report/report.h"

// `most_nodes` bounds each tree, and so the size of the data.
void html_put_source(struct json_writer *json, const struct report *report, size_t most_nodes);
