// How often the reader looks for events, ends a chunk and scans the RSS. A watch has many readers for a long
// time, so its idle ones do next to nothing.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum pace { PACE_ALONE, PACE_ONE_OF_MANY, PACE_WATCHED };

// The reader waits this long unless the pipe or memattach wakes it.
unsigned pace_idle_wait_ms(enum pace pace, uint64_t elapsed_us);

// Returns how long a chunk lasts, with or without anything to say.
uint64_t pace_chunk_us(enum pace pace, uint64_t elapsed_us, bool has_news);

// Whether the RSS has moved enough to be news.
bool pace_rss_has_moved(uint64_t before, uint64_t now);

// Whether a watched reader should scan again, given that it has the processor time for it.
bool pace_wants_rss_scan(uint64_t elapsed_us, uint64_t since_scan_us, bool has_rss_moved);
