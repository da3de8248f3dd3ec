#include "reader/analysis/service/snapshot_links.h"

#include "reader/analysis/load/single_process.h"
#include "reader/analysis/stacks/aggregates.h"
#include "reader/analysis/stacks/sites.h"

// Each site takes a pass over the holdings.
enum { MOST_SITES = 64 };

// Blocks below this part of a site's mean size have at most this part of its bytes, and are left out.
enum { SMALL_PART = 8 };

// Returns the recording of the snapshot's process that was running then, or ID_NONE.
static uint32_t find_recording(const struct profile *profile)
{
    // A snapshot may be finished after its process has been killed.
    enum { LATEST_US = 60000000 };
    const struct trace_facts *snapshot = profile->snapshot->facts;
    uint32_t found = ID_NONE;
    for (uint32_t i = 0; i < profile->traces.count; i++) {
        const struct trace_facts *trace = &profile->traces.items[i];
        if (trace->pid == snapshot->pid && trace->folder == snapshot->folder && !trace_is_folded(trace) &&
            trace->offset_us < snapshot->offset_us &&
            (!trace->has_end || snapshot->offset_us <= trace->offset_us + trace->duration_us + LATEST_US) &&
            (found == ID_NONE || trace->offset_us > profile->traces.items[found].offset_us))
            found = i;
    }
    return found;
}

// A snapshot has the sizes to which the allocator has rounded the requests up.
static bool has_size_of(const struct costs *site, const struct holding *holding)
{
    enum { LARGE = 64 << 10, PAGE_ROUNDING = 4096 + 32, CHUNK_ROUNDING = 32 };
    if (!holding->own.blocks)
        return false;
    uint64_t size = holding->own.bytes / holding->own.blocks;
    uint64_t least = size - MINIMUM(size, size < LARGE ? CHUNK_ROUNDING : PAGE_ROUNDING);
    uint64_t classes = (UINT64_MAX >> (63 - MINIMUM(size_class_of(size), 63))) &
                       (UINT64_MAX << MINIMUM(size_class_of(least), 63));
    return (site->size_classes & classes) &&
           size >= site->of[COST_LEAKED] / MAXIMUM(site->leaked_blocks, 1) / SMALL_PART;
}

// Returns the path that must have a third of the site's bytes, or STACK_EMPTY. `bytes` gets all that the path
// has in such blocks.
static uint32_t find_path(const struct profile *profile, const struct costs *site, uint64_t *bytes)
{
    const struct input *snapshot = profile->snapshot;
    AUTO_FREE uint64_t *bytes_of_path = must_calloc(profile->stacks.count, sizeof *bytes_of_path);
    uint64_t total = 0, held = site->of[COST_LEAKED];
    uint32_t largest = STACK_EMPTY;
    vector_for_each(holding, &snapshot->holdings) {
        uint32_t path = snapshot->holders.items[holding->holder].path;
        if (!has_size_of(site, holding))
            continue;
        total += holding->own.bytes;
        bytes_of_path[path] += holding->own.bytes;
        largest = bytes_of_path[path] > bytes_of_path[largest] ? path : largest;
    }
    *bytes = bytes_of_path[largest];
    return total - *bytes <= held / 2 && *bytes >= held / 2 ? largest : STACK_EMPTY;
}

// The path may also have blocks of other sites, or from before the attach. So the site takes no more than it
// held.
static void link_site(struct profile *profile, const struct costs *site, uint32_t owner)
{
    struct input *snapshot = profile->snapshot;
    uint64_t bytes;
    uint32_t path = find_path(profile, site, &bytes);
    double share = MINIMUM((double)site->of[COST_LEAKED] / (double)MAXIMUM(bytes, 1), 1);
    for (size_t i = 0, count = snapshot->holdings.count; i < count && path != STACK_EMPTY; i++) {
        struct holding *rest = &snapshot->holdings.items[i], part = *rest;
        if (rest->owner != ID_NONE || snapshot->holders.items[rest->holder].path != path ||
            !has_size_of(site, rest))
            continue;
        part.own.blocks = MINIMUM((uint64_t)((double)rest->own.blocks * share + 0.5), rest->own.blocks);
        part.own.bytes = part.own.blocks * (rest->own.bytes / rest->own.blocks);
        part.owner = owner;
        part.stack = profile->allocating.items[owner].stack;
        part.passes_filters = true;
        rest->own = (struct held_sum){rest->own.bytes - part.own.bytes, rest->own.blocks - part.own.blocks};
        vector_push(&snapshot->holdings, part);
    }
}

static void link_sites(struct profile *profile, const struct query *query, uint32_t trace)
{
    struct query until_then = *query;
    until_then.from_us = until_then.older_than_us = 0;
    until_then.to_us = profile->snapshot->facts->offset_us;
    AUTO(single_process) process;
    single_process_init(&process, profile, &until_then, trace);
    AUTO(sites) sites = sites_find(profile);
    AUTO(aggregates) by_site = {0};
    const struct allocating_stack *stacks = process.profile.allocating.items;
    for (uint32_t i = 0; i < process.owners.count; i++) {
        struct aggregate *site =
            aggregates_add(&by_site, sites_of_stack(&sites, stacks[i].stack), &process.profile, &stacks[i]);
        if (stacks[i].costs.of[COST_LEAKED] > stacks[site->member].costs.of[COST_LEAKED])
            site->member = i;
    }
    aggregates_rank(&by_site, COST_LEAKED, false);
    for (size_t i = 0; i < MINIMUM(by_site.list.count, MOST_SITES); i++)
        link_site(profile, &by_site.list.items[i].costs, process.owners.items[by_site.list.items[i].member]);
}

void snapshot_links_find(struct profile *profile, const struct query *query)
{
    if (!profile->snapshot || profile_counts_kernel(profile))
        return;
    bool counts_all =
        !query->threads.count && !query->focus.count && !query->ignore.count && profile_counts_heap(profile);
    vector_for_each(holding, &profile->snapshot->holdings) {
        holding->stack = holding->owner = holding->bucket = ID_NONE;
        holding->passes_filters = counts_all;
    }
    uint32_t trace = find_recording(profile);
    if (trace != ID_NONE)
        link_sites(profile, query, trace);
}
