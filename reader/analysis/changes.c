#include "reader/analysis/changes.h"

#include <string.h>

static void add_change(struct change *sum, struct change part)
{
    sum->bytes += part.bytes;
    sum->brief_bytes += part.brief_bytes;
    sum->freed_bytes += part.freed_bytes;
}

static struct changes *with_room(struct changes *changes)
{
    if (changes && changes->count < changes->capacity)
        return changes;
    uint32_t capacity = changes ? 2 * changes->capacity : 2;
    struct changes head = changes ? *changes : (struct changes){0};
    changes = must_reallocarray(changes, 1, sizeof *changes + capacity * sizeof *changes->items);
    *changes = (struct changes){head.samples, head.spanned, head.count, capacity};
    return changes;
}

void changes_add_at(struct changes **place, size_t sample, struct change change)
{
    struct changes *changes = *place;
    uint64_t later = changes ? changes->samples >> sample : 0;
    size_t later_count = later > 1 ? (size_t)__builtin_popcountll(later) : later;
    if (later & 1) {
        add_change(&changes->items[changes->count - later_count], change);
        return;
    }
    changes = *place = with_room(changes);
    struct change *item = &changes->items[changes->count++ - later_count];
    if (later_count)
        memmove(item + 1, item, later_count * sizeof *item);
    *item = change;
    changes->samples |= (uint64_t)1 << sample;
}

void changes_note_lifetime(struct changes **changes, size_t allocated, size_t freed, uint64_t bytes,
                           bool may_be_shutdown)
{
    uint64_t brief_bytes = freed - allocated <= BRIEF_SAMPLES ? bytes : 0,
             freed_bytes = may_be_shutdown ? 0 : bytes;
    if (!brief_bytes && !freed_bytes)
        return;
    changes_add_at(changes, allocated, (struct change){0, brief_bytes, freed_bytes});
    changes_add_at(changes, freed, (struct change){0, -brief_bytes, -freed_bytes});
    if (freed_bytes)
        (*changes)->spanned |= ((uint64_t)1 << freed) - ((uint64_t)2 << allocated);
}

void changes_add(struct changes **sum, const struct changes *part)
{
    // A sum of many stacks soon has every sample, and then needs no search.
    bool is_dense =
        *sum && part && !((*sum)->samples & ((*sum)->samples + 1)) && !(part->samples & ~(*sum)->samples);
    changes_for_each(sample, change, part) {
        if (is_dense)
            add_change(&(*sum)->items[sample], *change);
        else
            changes_add_at(sum, sample, *change);
    }
    if (part && *sum)
        (*sum)->spanned |= part->spanned;
}

// Samples that are merged are spanned if each of them was.
static uint64_t move_spanned(uint64_t spanned, const uint8_t *new_samples)
{
    uint64_t some = 0, not_all = 0;
    for (size_t sample = 0; spanned && sample < MAX_SAMPLES; sample++)
        *(spanned >> sample & 1 ? &some : &not_all) |= (uint64_t)1 << new_samples[sample];
    return some & ~not_all;
}

bool changes_move(struct changes *changes, const uint8_t *new_samples)
{
    uint64_t samples = 0, any_bits = 0;
    uint32_t count = 0;
    changes_for_each(sample, change, changes) {
        uint64_t bit = (uint64_t)1 << new_samples[sample];
        if (samples & bit)
            add_change(&changes->items[count - 1], *change);
        else
            changes->items[count++] = *change;
        samples |= bit;
    }
    changes->samples = samples;
    changes->spanned = move_spanned(changes->spanned, new_samples);
    changes->count = count;
    for (size_t i = 0; i < count; i++)
        any_bits |= changes->items[i].bytes;
    return any_bits != 0;
}
