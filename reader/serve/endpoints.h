// Answers each of the server's paths. Scrapes within a second share one update of the totals, and one answer.
#pragma once

#include "reader/serve/metrics.h"
#include "reader/serve/page.h"

enum cached_answer { ANSWER_METRICS, ANSWER_HEAP, ANSWER_ALLOCS, CACHED_ANSWERS };

struct endpoints {
    struct http http;
    struct watch_health health;
    struct running_totals totals;
    struct top_sites top_sites;
    struct page page;
    bool is_listed; // the last update could list the folder
    uint64_t updated_us, updated_wall_us;
    struct MHD_Response *answers[CACHED_ANSWERS];
};

// The structure must not be moved. Call endpoints_deinit even after a failure.
bool endpoints_init(struct endpoints *endpoints, int listener, int folder, struct error *error);
void endpoints_deinit(struct endpoints *endpoints);

// Keeps up with the folder while nobody asks, since ended recordings are soon folded. Returns when to call
// again.
uint64_t endpoints_tend(struct endpoints *endpoints);
