// The metrics in Prometheus's text format. man/memattach-watch.1 lists them.
#pragma once

#include "reader/serve/top_sites.h"
#include "share/protocol/serve.h"

#include <stdio.h>

#define METRICS_TYPE "text/plain; version=0.0.4; charset=utf-8"

void metrics_write(FILE *out, const struct running_totals *totals, const struct top_sites *top,
                   const struct watch_health *health, uint64_t folder_bytes);
