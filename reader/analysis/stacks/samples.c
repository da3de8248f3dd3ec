#include "reader/analysis/stacks/samples.h"

const char *const trend_names[TREND_KINDS] = {"growing", "levelled", "churning", "released"};

enum blocks { ALL, BRIEF, FREED };

static struct samples running_sum(const struct profile *profile, const struct changes *changes,
                                  enum blocks blocks)
{
    struct samples samples = {profile->sample_count, profile->sample_times};
    changes_for_each(sample, change, changes)
        samples.bytes[sample] = blocks == ALL     ? change->bytes
                                : blocks == BRIEF ? change->brief_bytes
                                                  : change->freed_bytes;
    for (uint64_t i = 0, sum = 0; i < samples.count; i++)
        samples.bytes[i] = sum += samples.bytes[i];
    return samples;
}

struct samples samples_of(const struct profile *profile, const struct changes *changes)
{
    return running_sum(profile, changes, ALL);
}

static struct samples samples_without(const struct profile *profile, const struct changes *changes,
                                      enum blocks blocks)
{
    struct samples samples = running_sum(profile, changes, ALL), part = running_sum(profile, changes, blocks);
    for (size_t i = 0; i < samples.count; i++)
        samples.bytes[i] -= MINIMUM(part.bytes[i], samples.bytes[i]);
    return samples;
}

struct samples samples_of_lasting(const struct profile *profile, const struct changes *changes)
{
    return samples_without(profile, changes, BRIEF);
}

struct samples samples_of_survivors(const struct profile *profile, const struct changes *changes)
{
    return samples_without(profile, changes, FREED);
}

void samples_add_to_timeline(const struct samples *samples, struct timeline *timeline)
{
    for (size_t i = 0; i < samples->count; i++)
        timeline_add(timeline, (struct moment){samples->times_us[i], {samples->bytes[i]}});
}

enum trend_kind trend_kind_of(const struct trend *trend, const struct samples *samples,
                              const struct costs *costs)
{
    if (trend->bytes_per_s || trend->replaces_older)
        return trend->bytes_per_s ? TREND_GROWING : TREND_LEVELLED;
    uint64_t end_us = samples->count ? samples->times_us[samples->count - 1] : 0;
    uint64_t highest = 0, late_high = 0, late_low = UINT64_MAX, final = 0;
    for (size_t i = 0; i < samples->count; i++) {
        final = samples->bytes[i];
        highest = MAXIMUM(highest, final);
        if (samples->times_us[i] >= end_us / 2) {
            late_high = MAXIMUM(late_high, final);
            late_low = MINIMUM(late_low, final);
        }
    }
    bool turns_over = costs->frees > 1 && costs->frees >= costs->of[COST_ALLOCATIONS] / 2 &&
                      costs->last_allocation_us >= end_us / 3 * 2;
    if (turns_over && (late_high == 0 || late_low <= late_high / 4 * 3))
        return TREND_CHURNING;
    return final <= highest / 10 && costs->frees ? TREND_RELEASED : TREND_LEVELLED;
}
