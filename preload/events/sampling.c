#include "preload/events/sampling.h"

#include "share/util/hash.h"

#include <string.h>

enum {
    BUCKET_ENTRIES = 8,
    // This bit, above a filter's count, says that a sample did not fit, so every free in the bucket is
    // recorded.
    OVERFLOWED = 0x80,
    // A thread's countdown outlasts the session, so the part that runs without a check is kept short.
    LONGEST_COUNTDOWN = 1 << 20,
};

_Alignas(MACHINE_MAX_PAGE_SIZE) _Atomic uint8_t sample_filters[SAMPLE_TABLES][SAMPLE_BUCKETS];

static _Atomic uint64_t (*buckets)[SAMPLE_BUCKETS][BUCKET_ENTRIES];
static uint64_t mean_distance;

int sampling_init(uint64_t interval)
{
    if (!interval)
        return 0;
    mean_distance = interval;
    buckets = map_private(SAMPLE_TABLES * sizeof *buckets);
    if (!buckets)
        return -ENOMEM;
    SYSCALL(madvise, buckets, SAMPLE_TABLES * sizeof *buckets, MADV_NOHUGEPAGE);
    return 0;
}

void sampling_deinit(void)
{
    void *table = buckets;
    if (!table)
        return;
    // The pointer is cleared first, because another thread may fork. Its child would keep the stale address,
    // and unmap it at the end of a later recording.
    buckets = NULL;
    unmap(table, SAMPLE_TABLES * sizeof *buckets);
    memset(sample_filters, 0, sizeof sample_filters);
}

size_t sampling_each_mapping(mapping_action *action)
{
    return mapping_apply(action, buckets, SAMPLE_TABLES * sizeof *buckets);
}

uintptr_t sampling_table_address(void)
{
    return (uintptr_t)buckets;
}

// Draws from an exponential distribution. It uses integers, since floating point would set the program's
// exception flags.
static uint64_t draw_distance(struct thread_state *self)
{
    enum { FRACTION_BITS = 24, LN_2 = 11629080 };
    uint64_t uniform = hash_pair(hash_pair(++self->draws.random, 0), 1) | 1;
    unsigned zeros = (unsigned)__builtin_clzll(uniform);
    uint64_t mantissa = uniform << zeros, logarithm = 0;
    // Squaring a number between 1 and 2 moves the next bit of its logarithm into the exponent.
    for (int bit = 0; bit < FRACTION_BITS; bit++) {
        mantissa = (uint64_t)((__uint128_t)mantissa * mantissa >> 64);
        logarithm = logarithm << 1 | mantissa >> 63;
        mantissa <<= !(mantissa >> 63);
    }
    uint64_t halvings = ((uint64_t)(zeros + 1) << FRACTION_BITS) - logarithm;
    return (uint64_t)((__uint128_t)halvings * LN_2 * mean_distance >> 2 * FRACTION_BITS) + 1;
}

static void set_distance(struct thread_state *self, uint64_t distance)
{
    self->until_sample = MINIMUM(distance, LONGEST_COUNTDOWN);
    self->draws.beyond_countdown = distance - self->until_sample;
}

void sampling_seed_thread(struct thread_state *self, uint64_t seed)
{
    self->draws.random = hash_pair(hash_pair(seed, 0), 0);
    set_distance(self, draw_distance(self));
}

bool sampling_choose_slowly(struct thread_state *self, uint64_t size)
{
    uint64_t distance = self->until_sample + self->draws.beyond_countdown;
    size += !size;
    set_distance(self, distance <= size ? draw_distance(self) : distance - size);
    return distance <= size;
}

// The thread that remembers or forgets an address owns its block, so it races only with other addresses.
void sampling_remember(enum sample_table table, uint64_t address)
{
    size_t index = sample_bucket_of(address);
    _Atomic uint64_t *bucket = buckets[table][index];
    for (size_t i = 0; i < BUCKET_ENTRIES; i++) {
        if (atomic_load(&bucket[i]) == address)
            return;
    }
    for (size_t i = 0; i < BUCKET_ENTRIES; i++) {
        if (atomic_compare_exchange_strong(&bucket[i], &(uint64_t){0}, address)) {
            atomic_fetch_add(&sample_filters[table][index], 1);
            return;
        }
    }
    atomic_fetch_or(&sample_filters[table][index], OVERFLOWED);
}

bool sampling_forget_slowly(enum sample_table table, uint64_t address)
{
    size_t index = sample_bucket_of(address);
    _Atomic uint64_t *bucket = buckets[table][index];
    bool was_there = false;
    for (size_t i = 0; i < BUCKET_ENTRIES && address; i++) {
        if (atomic_load(&bucket[i]) == address &&
            atomic_compare_exchange_strong(&bucket[i], &(uint64_t){address}, 0)) {
            atomic_fetch_sub(&sample_filters[table][index], 1);
            was_there = true;
        }
    }
    return was_there || atomic_load(&sample_filters[table][index]) & OVERFLOWED;
}
