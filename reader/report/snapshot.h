// What reports say of a snapshot beyond its stacks.
#pragma once

#include "reader/report/text/page.h"

// Stands in for the totals and curves.
void snapshot_put_text(const struct page *page);

// Writes `, "key": value` for each key.
void snapshot_put_json(const struct report *report);
