// What the process gains is known in bytes from its RSS, and in blocks if the frees of older blocks were
// counted. Rising parts are chosen one by one, each time the one that best accounts for what is left of both
// gains, as in a stepwise regression. The parts that are not needed replace older blocks.
#include "reader/analysis/trends/turnover.h"

#include "reader/analysis/stacks/origin.h"

#include <math.h>

// A part that rises with fewer blocks than this is resizing them.
enum { FEWEST_ENTRIES = 8 };

// Amounts are over the later half of the recording, or less. By then, the garbage and the requests that were
// in flight at its start are gone.
struct candidate {
    struct part *part;
    double blocks, bytes;
    double doubt; // the evidence that it takes to choose it, in squared errors
    double first_score;
    bool evicts;
};

struct balance {
    struct span span; // over which blocks are counted
    struct gain blocks, bytes; // what the chosen parts leave unexplained
    double older_frees;
    double held; // by all parts, at the end
    VECTOR(struct candidate) candidates;
};

static void balance_deinit(struct balance *balance)
{
    vector_deinit(&balance->candidates);
}

static double mean_size(const struct part *part, size_t sample)
{
    return part->curve.bytes[sample] / MAXIMUM(part->blocks[sample], 1);
}

static bool are_alike(double a, double b, double factor)
{
    return a < b * factor && b < a * factor;
}

// A cache that one line has filled may be refilled by another. Then the blocks that go were recorded too.
static bool replaces_recorded(const struct part *part, const struct part *parts, size_t count)
{
    for (const struct part *other = parts; other < parts + count; other++) {
        struct span late = later_half(&other->curve);
        double rate = -rise_of(&other->curve, late) / length_of(&other->curve, late);
        if (!are_alike(rate, part->growth.bytes_per_s, 1.3) ||
            !are_alike(mean_size(other, late.first), mean_size(part, part->curve.count - 1), 1.3))
            continue;
        struct gain gain = gain_of(&other->curve, late);
        if (-gain.amount > 4 * gain.error)
            return true;
    }
    return false;
}

// Once a cache has been replaced, what follows is free of its noise. A collector's pause is no sign of that.
static struct span span_for_blocks(const struct process *process, const struct points *older_frees)
{
    enum { FEWEST_STEPS = 5 };
    struct span half = later_half(older_frees), third = {half.last * 2 / 3, half.last};
    bool has_ebbed = !process->has_collector && rise_of(older_frees, third) < rise_of(older_frees, half) / 3;
    return has_ebbed && third.last - third.first >= FEWEST_STEPS ? third : half;
}

// Parts that only swing are left out, since they would add nothing but noise.
static struct gain gain_in_blocks(const struct points *older_frees, struct span span,
                                  const struct part *parts, size_t count)
{
    struct points net = *older_frees;
    for (size_t i = 0; i < net.count; i++)
        net.bytes[i] = -net.bytes[i];
    for (const struct part *part = parts; part < parts + count; part++) {
        struct span own = {MINIMUM(span.first, part->curve.count - 1), part->curve.count - 1};
        if (part->growth.kind != GROWTH_STEADY && rise_of(&part->curve, own) <= depth_of(&part->curve, own))
            continue;
        for (size_t i = 0; i < net.count; i++)
            net.bytes[i] += part->blocks[i];
    }
    struct gain gain = gain_of(&net, span);
    // A loss means that the entries have changed in kind, which may hide as large a gain.
    gain.error = MAXIMUM(gain.error + 2, -gain.amount);
    return gain;
}

static void choose(struct balance *balance, const struct candidate *candidate)
{
    candidate->part->replaces_older = false;
    balance->blocks.amount -= candidate->blocks;
    balance->bytes.amount -= candidate->bytes;
}

// No more can be replaced than was there, or than has gone. The later half alone may mislead, if it is when a
// collector frees all of the older garbage.
static bool may_replace(const struct balance *balance, const struct process *process,
                        const struct candidate *candidate)
{
    const struct part *part = candidate->part;
    double blocks = part->blocks[part->curve.count - 1], bytes = part->curve.bytes[part->curve.count - 1];
    if (!process->has_older_blocks || blocks < FEWEST_ENTRIES || part->adds_blocks)
        return false;
    if (!candidate->evicts &&
        bytes >= MAXIMUM(balance->held / 4, 2 * (balance->held - process->resident_gain)) &&
        (process->has_collector || process->resident.amount >= MAXIMUM(candidate->bytes / 4, RSS_SLACK)))
        return false;
    if (!process->counts_older_frees)
        return candidate->bytes <= process->older_bytes;
    return balance->older_frees && candidate->blocks <= 3 * balance->older_frees &&
           blocks <= 1.5 * (double)process->profile->older_frees;
}

static bool is_users(const struct process *process, const struct part *part)
{
    const struct profile *profile = process->profile;
    return origin_of_module(profile_text(profile, profile->locations.items[part->site].module)) == ORIGIN_OWN;
}

static void add_candidate(struct balance *balance, const struct process *process, struct part *part)
{
    struct span late = later_half(&part->curve);
    struct candidate candidate = {
        part, part->blocks[late.last] - part->blocks[MINIMUM(balance->span.first, late.last)],
        part->growth.bytes_per_s * length_of(&part->curve, late),
        .evicts = process_sees_evictions(process, &part->costs)};
    candidate.doubt = candidate.evicts                                             ? 9
                      : part->costs.longest_us > process->profile->duration_us / 4 ? 2
                                                                                   : 1;
    // A stock server is less likely to leak than a plug-in that runs in it.
    if (!is_users(process, part))
        candidate.doubt += 4;
    if (!may_replace(balance, process, &candidate)) {
        if (part->growth.kind == GROWTH_STEADY)
            choose(balance, &candidate);
        return;
    }
    if (part->growth.kind != GROWTH_STEADY) {
        part->replaces_older = candidate.bytes > 2 * process->resident.amount;
        return;
    }
    part->replaces_older = true;
    vector_push(&balance->candidates, candidate);
}

// The nodes and the index of a cache are mostly allocated in the same function as its entries.
static void suspect_neighbours(struct balance *balance, const struct profile *profile)
{
    const struct candidate *most = balance->candidates.items;
    vector_for_each(candidate, &balance->candidates)
        most = candidate->blocks > most->blocks ? candidate : most;
    vector_for_each(candidate, &balance->candidates) {
        if (candidate != most && profile->locations.items[candidate->part->site].function ==
                                     profile->locations.items[most->part->site].function)
            candidate->doubt += 1;
    }
}

// Returns by how much choosing the candidate lessens the squared errors, beyond its doubt.
static double score_of(const struct balance *balance, const struct process *process,
                       const struct candidate *candidate)
{
    double bytes = balance->bytes.amount / balance->bytes.error,
           blocks = balance->blocks.amount / balance->blocks.error;
    double bytes_left = bytes - candidate->bytes / balance->bytes.error,
           blocks_left = blocks - candidate->blocks / balance->blocks.error;
    return MAXIMUM(bytes, 0) * bytes - bytes_left * bytes_left / (bytes_left < 0 ? 2 : 1) +
           (process->counts_older_frees ? blocks * blocks - blocks_left * blocks_left : 0) - candidate->doubt;
}

static void choose_stepwise(struct balance *balance, const struct process *process)
{
    // An allocator adds overhead to a leak or hides some of it in resident memory, and a cache's entries
    // vary.
    double highest = 0, bytes = MAXIMUM(balance->bytes.amount, 0);
    balance->bytes.error = hypot(balance->bytes.error + bytes / 5, sqrt(bytes * process->sample_interval));
    balance->blocks.error += MAXIMUM(balance->blocks.amount, 0) / 4;
    vector_for_each(candidate, &balance->candidates) {
        candidate->first_score = score_of(balance, process, candidate);
        highest = MAXIMUM(highest, candidate->first_score);
    }
    for (;;) {
        struct candidate *best = NULL;
        double best_score = 0;
        vector_for_each(candidate, &balance->candidates) {
            double score = candidate->part->replaces_older ? score_of(balance, process, candidate) : 0;
            best = score > best_score ? candidate : best;
            best_score = MAXIMUM(best_score, score);
        }
        if (!best)
            break;
        choose(balance, best);
    }
    // The data do not tell these from the one that was chosen first.
    vector_for_each(candidate, &balance->candidates) {
        if (candidate->first_score > MAXIMUM(highest - 0.5, 0))
            candidate->part->replaces_older = false;
    }
}

static bool has_gain_left(const struct balance *balance, const struct process *process)
{
    return balance->bytes.amount > MAXIMUM(3 * process->resident.error, process->resident.amount / 2);
}

// A large array doubles too rarely to show a trend, but touches its pages as it fills.
static void choose_array(struct balance *balance, const struct process *process, struct part *parts,
                         size_t count)
{
    struct part *largest = NULL;
    for (struct part *part = parts; part < parts + count; part++) {
        struct span all = whole(&part->curve);
        bool has_replaced_block =
            part->costs.frees || (process->has_older_blocks && part->curve.bytes[0] == 0);
        if (part->growth.kind != GROWTH_STEADY && part->blocks[all.last] < FEWEST_ENTRIES &&
            has_replaced_block && depth_of(&part->curve, all) < part->curve.bytes[all.last] / 2 &&
            part->curve.bytes[all.last] >
                (largest ? largest->curve.bytes[largest->curve.count - 1] : balance->bytes.amount))
            largest = part;
    }
    if (!largest || !has_gain_left(balance, process))
        return;
    largest->growth = (struct growth){GROWTH_STEADY, 2 * balance->bytes.amount / process->seconds};
    balance->bytes.amount = 0;
}

// One stack may both feed a cache and leak. Then the process gains a part of what the stack does.
static void choose_in_part(struct balance *balance, const struct process *process)
{
    struct candidate *largest = NULL;
    vector_for_each(candidate, &balance->candidates) {
        if (candidate->part->replaces_older && (!largest || candidate->bytes > largest->bytes))
            largest = candidate;
    }
    if (!largest)
        return;
    double share = balance->bytes.amount / largest->bytes;
    if (share < 0.25 || share > 1 || !has_gain_left(balance, process))
        return;
    largest->part->growth.bytes_per_s *= share;
    choose(balance, largest);
}

// A few blocks are lost in the error of a large turnover. They are taken for a lesser part of a cache only if
// its greater parts are still rising, and not by too much more.
static bool is_too_few(const struct balance *balance, const struct candidate *candidate)
{
    double replacing = 0;
    vector_for_each(other, &balance->candidates)
        replacing += other != candidate && other->part->replaces_older ? other->blocks : 0;
    if (candidate->evicts || candidate->blocks >= balance->blocks.amount + 2 * balance->blocks.error)
        return false;
    if (replacing >= balance->older_frees / 3)
        return candidate->blocks < balance->older_frees / 100;
    return candidate->blocks < MAXIMUM(balance->older_frees / 4, 2 * balance->blocks.amount);
}

// The process may gain far more than was recorded, as Ruby does in the pages of its objects.
static bool fits_in_gain(const struct balance *balance, const struct process *process,
                         const struct candidate *candidate)
{
    return !candidate->evicts && candidate->bytes < balance->bytes.amount / 2 &&
           has_gain_left(balance, process);
}

// A server that bounds its memory, as Redis does, evicts its own entries to make room for a plug-in's leak.
static void suspect_plug_ins(const struct balance *balance, const struct process *process)
{
    double all = 0, servers = 0;
    vector_for_each(candidate, &balance->candidates) {
        double bytes = candidate->part->replaces_older ? candidate->bytes : 0;
        all += bytes;
        servers += is_users(process, candidate->part) ? 0 : bytes;
    }
    vector_for_each(candidate, &balance->candidates) {
        candidate->part->may_displace = candidate->part->replaces_older && servers > all / 4 &&
                                        !candidate->evicts && is_users(process, candidate->part);
    }
}

void turnover_weigh(const struct process *process, struct part *parts, size_t count)
{
    if (!count)
        return;
    struct points older_frees =
        work_clock_curve(&process->clock, process->profile->sampled_older_frees, MAX_SAMPLES);
    struct span span = span_for_blocks(process, &older_frees);
    struct gain blocks = gain_in_blocks(&older_frees, span, parts, count);
    AUTO(balance) balance = {span, blocks, process->resident, rise_of(&older_frees, span)};
    // A collector frees in bursts, so the span may have had one more or less than its share.
    if (process->has_collector) {
        balance.older_frees = MAXIMUM(balance.older_frees, (double)process->profile->older_frees / 2);
        balance.blocks.error = MAXIMUM(balance.blocks.error, (double)process->profile->older_frees / 4);
    }
    for (const struct part *part = parts; part < parts + count; part++)
        balance.held += part->curve.bytes[part->curve.count - 1];
    for (struct part *part = parts; part < parts + count; part++) {
        if (part->growth.kind && replaces_recorded(part, parts, count))
            part->replaces_older = true;
        else if (part->growth.kind)
            add_candidate(&balance, process, part);
    }
    suspect_neighbours(&balance, process->profile);
    choose_stepwise(&balance, process);
    choose_array(&balance, process, parts, count);
    choose_in_part(&balance, process);
    vector_for_each(candidate, &balance.candidates) {
        if (process->counts_older_frees ? is_too_few(&balance, candidate)
                                        : fits_in_gain(&balance, process, candidate))
            candidate->part->replaces_older = false;
    }
    suspect_plug_ins(&balance, process);
}
