#include "reader/record/pace.h"

#include "share/util/compiler.h"

enum {
    CHUNK_US = 250000,
    // While nothing is allocated, only the time and the RSS need keeping up to date.
    IDLE_CHUNK_US = 750000,
    IDLE_WAIT_MS = 50,
    // Hundreds of idle readers at that pace would starve memattach, which new children wait for.
    CROWDED_SLOWDOWN = 4,

    // A watched reader slows down to these as the recording gets longer, so that a short life still has
    // enough chunks for a trend. The wait stays below the library's timeout, for a program that loses the
    // pipe and may not wake the reader.
    WATCHED_WAIT_MS = 600,
    WATCHED_CHUNK_US = 1000000,
    WATCHED_IDLE_CHUNK_US = 60000000,
    CHUNKS_IN_LIFE = 64,
    IDLE_CHUNKS_IN_LIFE = 4,
};

static uint64_t clamp(uint64_t value, uint64_t least, uint64_t most)
{
    return MINIMUM(MAXIMUM(value, least), most);
}

unsigned pace_idle_wait_ms(enum pace pace, uint64_t elapsed_us)
{
    if (pace == PACE_WATCHED)
        return (unsigned)clamp(elapsed_us / 1000 / 16, (uint64_t)IDLE_WAIT_MS * CROWDED_SLOWDOWN,
                               WATCHED_WAIT_MS);
    return pace == PACE_ALONE ? IDLE_WAIT_MS : IDLE_WAIT_MS * CROWDED_SLOWDOWN;
}

uint64_t pace_chunk_us(enum pace pace, uint64_t elapsed_us, bool has_news)
{
    if (pace == PACE_WATCHED)
        return has_news ? clamp(elapsed_us / CHUNKS_IN_LIFE, CHUNK_US, WATCHED_CHUNK_US)
                        : clamp(elapsed_us / IDLE_CHUNKS_IN_LIFE, IDLE_CHUNK_US, WATCHED_IDLE_CHUNK_US);
    return has_news ? CHUNK_US : pace == PACE_ALONE ? IDLE_CHUNK_US : IDLE_CHUNK_US * CROWDED_SLOWDOWN;
}

bool pace_rss_has_moved(uint64_t before, uint64_t now)
{
    enum { LEAST_BYTES = 128 << 10, LEAST_PART = 256 };
    return MAXIMUM(before, now) - MINIMUM(before, now) >= MAXIMUM(LEAST_BYTES, before / LEAST_PART);
}

bool pace_wants_rss_scan(uint64_t elapsed_us, uint64_t since_scan_us, bool has_rss_moved)
{
    enum { STEADY_SCAN_US = 600000000 };
    return has_rss_moved || since_scan_us >= MINIMUM(elapsed_us / 2, STEADY_SCAN_US);
}
