// Writes the page's tree of holders, with the sites and the steps of time that allocated each one's blocks.
#pragma once

#include "reader/report/html/cells.h"
#include "reader/report/json_writer.h"

// Writes nothing if holders are not known. To keep within `most_cells`, light paths and sites are merged; no
// byte is dropped.
void html_put_holders(struct json_writer *json, const struct cell_tables *tables, size_t most_cells);
