// Reads and writes the times of the wall clock, as people and logs write them.
#pragma once

#include "share/util/error.h"
#include "share/util/units.h"

// Times are in microseconds since 1970.
struct clock_span {
    uint64_t start_us, end_us;
};

enum clock_form {
    CLOCK_NONE, // the text is no time
    CLOCK_BEFORE_END, // as in "-2h"
    CLOCK_ABSOLUTE,
};

enum clock_form clock_form_of(const char *text);

// Finds the time that the text stands for, which may lie outside the recording. Where the day or the year is
// left out, that is its latest occurrence within the recording, and before `before_us` if there is one.
bool clock_time_find(const char *text, struct clock_span recording, uint64_t before_us, uint64_t *time_us,
                     struct error *error);

// These give local time, as "2026-12-29 03:00:01" and as "2026-12-29T03:00:01+01:00".
struct human human_clock(uint64_t time_us);
struct human human_iso_clock(uint64_t time_us);

struct span_text {
    char text[112];
};

// Gives "2026-12-29 03:00:01 to 04:10:00 CET", with the second date if it differs.
struct span_text clock_span_text(struct clock_span span);
