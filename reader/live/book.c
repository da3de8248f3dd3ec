#include "reader/live/book.h"

#include <string.h>

void book_deinit(struct book *book)
{
    vector_for_each(account, &book->accounts)
        free(account->changes);
    vector_deinit(&book->accounts);
    vector_deinit(&book->recent);
    for (size_t source = 0; source < MAX_SOURCES; source++)
        vector_deinit(&book->timelines[source].moments);
}

void live_sums_add(struct live_sums *sum, const struct live_sums *part)
{
    sum->live_bytes += part->live_bytes;
    sum->live_blocks += part->live_blocks;
    sum->allocations += part->allocations;
    sum->frees += part->frees;
    sum->last_allocation_us = MAXIMUM(sum->last_allocation_us, part->last_allocation_us);
    sum->recent_change += part->recent_change;
    sum->recent_allocations += part->recent_allocations;
}

static void halve_samples(struct book *book)
{
    enum { HALF = MAX_SAMPLES / 2 };
    vector_for_each(account, &book->accounts) {
        struct changes halved = {{0}};
        if (!account->changes)
            continue;
        for (size_t i = 0; i < MAX_SAMPLES; i++)
            halved.bytes[i / 2] += account->changes->bytes[i];
        *account->changes = halved;
    }
    for (size_t i = 0; i < HALF; i++)
        book->sample_times[i] = book->sample_times[2 * i + 1];
    book->sample_count = HALF;
    book->sample_grain_us = book->sample_times[HALF - 1] / HALF;
}

void book_start_chunk(struct book *book, uint64_t end_us, size_t owner_count)
{
    size_t count = book->sample_count;
    while (book->accounts.count < owner_count)
        vector_push(&book->accounts, (struct account){{0}});
    book->duration_us = end_us - book->start_us;
    if (count < 2 || book->sample_times[count - 1] - book->sample_times[count - 2] >= book->sample_grain_us) {
        if (count == MAX_SAMPLES)
            halve_samples(book);
        book->sample_count++;
    }
    book->sample_times[book->sample_count - 1] = book->duration_us;
}

void book_enter(struct book *book, uint32_t source, uint32_t owner, struct live_sums change)
{
    struct account *account = &book->accounts.items[owner];
    change.last_allocation_us = change.allocations ? book->duration_us : 0;
    change.recent_change = change.live_bytes;
    change.recent_allocations = change.allocations;
    live_sums_add(&account->sums, &change);
    book->live_bytes[source] += change.live_bytes;
    if (change.live_bytes || change.allocations)
        vector_push(&book->recent,
                    (struct recent_entry){owner, book->duration_us, change.live_bytes, change.allocations});
    if (change.live_bytes)
        changes_add_at(&account->changes, book->sample_count - 1, change.live_bytes);
}

static void forget_old_entries(struct book *book)
{
    struct recent_entry *entries = book->recent.items;
    for (; entries[book->first_recent].time_us + RECENT_US <= book->duration_us; book->first_recent++) {
        const struct recent_entry *entry = &entries[book->first_recent];
        book->recent_since_us = entry->time_us;
        if (entry->owner == ID_NONE)
            continue;
        book->accounts.items[entry->owner].sums.recent_change -= entry->change;
        book->accounts.items[entry->owner].sums.recent_allocations -= entry->allocations;
    }
    if (book->first_recent > book->recent.count / 2) {
        book->recent.count -= book->first_recent;
        memmove(entries, entries + book->first_recent, book->recent.count * sizeof *entries);
        book->first_recent = 0;
    }
}

void book_end_chunk(struct book *book, const uint32_t *source_names, uint64_t rss)
{
    vector_push(&book->recent, (struct recent_entry){ID_NONE, book->duration_us});
    forget_old_entries(book);
    for (size_t source = 0; source < MAX_SOURCES; source++) {
        book->peak_bytes[source] = MAXIMUM(book->peak_bytes[source], book->live_bytes[source]);
        if (source_names[source])
            timeline_add(&book->timelines[source],
                         (struct moment){book->duration_us, {book->live_bytes[source], rss}});
    }
}

int64_t book_per_second(const struct book *book, uint64_t recent)
{
    enum { SHORTEST_US = 250000 };
    double seconds = (double)MAXIMUM(book->duration_us - book->recent_since_us, SHORTEST_US) / 1e6;
    double rate = (double)(int64_t)recent / seconds;
    return (int64_t)MAXIMUM(MINIMUM(rate, 1e18), -1e18);
}
