// Formats and parses sizes, counts and durations for people, and reads the clock.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// The text is returned by value, so that one printf can use several, as in human_bytes(n).text.
struct human {
    char text[40];
};

struct human human_bytes(uint64_t bytes);
struct human human_count(uint64_t count);
struct human human_duration(uint64_t microseconds);

// Reads "30", "1.5 s", "250ms", "5m", "2 hours" or "1h30m".
bool parse_duration(const char *text, uint64_t *microseconds);

// Reads "4096", "10M", "10MiB" or "1.5 gb". Each prefix multiplies by `kilo`: 1024, or 1000 for counts.
bool parse_size(const char *text, unsigned kilo, uint64_t *size);

// Reads a whole decimal number, at most `limit`.
bool parse_count(const char *text, uint64_t limit, uint64_t *count);

uint64_t monotonic_us(void);
void sleep_us(uint64_t microseconds);
