#include "reader/analysis/load/selection.h"

#include "reader/analysis/patterns.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <sys/mman.h>

// An error message lists at most this many threads.
enum { LISTED = 12 };

static bool is_thread(const char *word, const struct thread_name *thread, const struct profile *profile)
{
    uint64_t tid;
    const char *name = profile_text(profile, thread->name);
    // The kernel keeps 15 bytes of a name.
    return (parse_count(word, UINT64_MAX, &tid) && tid == thread->tid) ||
           (*name && (fnmatch(word, name, 0) == 0 || strncmp(word, name, 15) == 0));
}

static bool check_threads(const struct query *query, const struct profile *profile, struct error *error)
{
    const struct input *inputs = profile->inputs;
    vector_for_each(word, &query->threads) {
        bool found = false;
        for (size_t i = 0; i < query->files.count; i++) {
            vector_for_each(thread, &inputs[i].thread_names)
                found |= is_thread(*word, thread, profile);
        }
        if (found)
            continue;
        bool has_shared = false;
        vector_for_each(thread, &inputs->thread_names)
            has_shared |= !thread->tid;
        error_set(
            error,
            has_shared
                ? "no thread '%s' is in the trace, which knows short-lived threads only by name. It has:"
                : "no thread '%s' allocated; those that did are:",
            *word);
        for (size_t i = 0; i < MINIMUM(inputs->thread_names.count, LISTED); i++) {
            const struct thread_name *thread = &inputs->thread_names.items[i];
            error_set(error, "%s %" PRIu64 " (%s)", error->text, thread->tid,
                      profile_text(profile, thread->name));
        }
        return fail(error, "%s%s", error->text, inputs->thread_names.count > LISTED ? " and more" : "");
    }
    return true;
}

// Returns MAX_SOURCES if the trace lacks the source.
static uint32_t source_named(const struct input *input, uint32_t name)
{
    uint32_t source = 0;
    while (source < MAX_SOURCES && input->source_names[source] != name)
        source++;
    return source;
}

// Older recorders did not work out how the layers overlap.
static bool has_separate_layers(const struct input *input)
{
    bool has_layer = false;
    for (uint32_t source = TRACKABLE_SOURCES; source < MAX_SOURCES; source++)
        has_layer |= input->source_names[source] != 0;
    return has_layer && !input->source_names[SOURCE_ALL];
}

// Without layers, "all" is the heap and goes by that name.
static uint32_t default_source(struct profile *profile, uint32_t heap)
{
    uint32_t all = 0;
    for (const struct input *input = profile->inputs; input < profile->inputs + profile->traces.count;
         input++) {
        profile->has_separate_layers |= has_separate_layers(input);
        all = input->source_names[SOURCE_ALL] ? input->source_names[SOURCE_ALL] : all;
    }
    if (all && !profile->has_separate_layers)
        return all;
    return profile_find_source(profile, heap) ? heap : profile->sources.items[0].name;
}

static bool choose_source(const struct query *query, struct profile *profile, struct error *error)
{
    struct input *inputs = profile->inputs;
    uint32_t heap = profile_add_text(profile, "heap");
    if (!profile->sources.count)
        vector_push(&profile->sources, (struct profile_source){inputs->source_names[SOURCE_HEAP] = heap});
    bool wants_all = !query->source || text_equal(query->source, SOURCE_ALL_NAME);
    profile->source = wants_all ? default_source(profile, heap) : profile_add_text(profile, query->source);
    for (struct input *input = inputs; input < inputs + query->files.count; input++) {
        input->counted_source = source_named(input, profile->source);
        if (input->counted_source == MAX_SOURCES && profile_counts(profile, SOURCE_ALL_NAME))
            input->counted_source = source_named(input, heap);
    }
    if (profile_find_source(profile, profile->source))
        return true;
    error_set(error,
              "the source '%s' was not recorded; memattach's --track, --runtime and --pool decide that. "
              "Choose from:",
              query->source);
    vector_for_each(source, &profile->sources)
        error_set(error, "%s %s", error->text, profile_text(profile, source->name));
    return false;
}

// Returns the same stack with the group as its outermost frame. `known` caches the results.
static uint32_t below_group(struct profile *profile, struct id_map *known, uint32_t group, uint32_t stack)
{
    AUTO_FREE VECTOR(uint32_t) path = {0};
    uint32_t result;
    while ((result = id_map_find(known, (uint64_t)group << 32 | stack)) == ID_NONE) {
        vector_push(&path, stack);
        if (stack == STACK_EMPTY)
            break;
        stack = profile->stacks.items[stack].parent;
    }
    while (path.count) {
        stack = path.items[--path.count];
        vector_push(&profile->stacks, stack == STACK_EMPTY
                                          ? (struct stack){STACK_EMPTY, group}
                                          : (struct stack){result, profile->stacks.items[stack].frame});
        result = id_map_intern(known, (uint64_t)group << 32 | stack, (uint32_t)profile->stacks.count - 1);
    }
    return result;
}

static void put_groups_first(struct input *input, struct profile *profile, struct id_map *known)
{
    vector_for_each(bucket, &input->buckets) {
        if (!input_counts(input, bucket) || !bucket->group || profile->stacks.count >= TRACE_MAX_ITEMS)
            continue;
        bucket->stack = below_group(profile, known, bucket->group, bucket->stack);
        profile->has_groups = true;
    }
}

// Every row of every chunk touches an allocating stack, in no order, so their array gets huge pages.
static void make_room_for_owners(struct profile *profile)
{
    size_t most = 0;
    for (size_t i = 0; i < profile->traces.count; i++)
        most += profile->inputs[i].buckets.count;
    most = MINIMUM(most, 2 * profile->stacks.count);
    vector_reserve(&profile->allocating, most);
    char *start = (char *)profile->allocating.items;
    size_t size = most * sizeof *profile->allocating.items, gap = -(uintptr_t)start % MACHINE_HUGE_PAGE_SIZE;
    if (size > gap)
        madvise(start + gap, ROUND_DOWN(size - gap, MACHINE_HUGE_PAGE_SIZE), MADV_HUGEPAGE);
}

struct block_filter {
    const struct query *query;
    const uint32_t *focused, *ignored; // by stack
    struct id_map threads; // the chosen ones of one input
};

// `bucket` is NULL for blocks that were not recorded. `path` is STACK_EMPTY where it does not matter.
static bool passes(const struct block_filter *filter, const struct bucket *bucket, uint32_t path)
{
    const struct query *query = filter->query;
    uint32_t own = bucket ? bucket->stack : STACK_EMPTY;
    return (!query->focus.count || filter->focused[own] || filter->focused[path]) &&
           (!query->ignore.count || (!filter->ignored[own] && !filter->ignored[path])) &&
           (!query->threads.count || (bucket && id_map_find(&filter->threads, bucket->thread) != ID_NONE));
}

static void filter_holdings(const struct block_filter *filter, struct input *input)
{
    // The layer of a block that was not recorded is unknown.
    bool counts_all = input->counted_source == (input->source_names[SOURCE_ALL] ? SOURCE_ALL : SOURCE_HEAP);
    vector_for_each(holding, &input->holdings) {
        const struct bucket *bucket =
            holding->bucket == ID_NONE ? NULL : &input->buckets.items[holding->bucket];
        uint32_t path =
            filter->query->filters_paths ? input->holders.items[holding->holder].path : STACK_EMPTY;
        holding->stack = bucket ? bucket->stack : ID_NONE;
        holding->passes_filters =
            (bucket ? input_counts(input, bucket) : counts_all) && passes(filter, bucket, path);
    }
}

static void add_owner(struct profile *profile, const struct input *input, struct bucket *bucket)
{
    bucket->owner = bucket->owner_in_all = (uint32_t)profile->allocating.count;
    vector_push(&profile->allocating,
                (struct allocating_stack){bucket->stack, .is_base = input->source->is_base});
}

// `owner_of_stack` holds each stack's owner + 1.
static void assign_by_stack(const struct block_filter *filter, struct profile *profile, struct input *input,
                            uint32_t *owner_of_stack)
{
    vector_for_each(bucket, &input->buckets) {
        if (!input_counts(input, bucket) || !passes(filter, bucket, STACK_EMPTY)) {
            input->is_filtered |= input_counts(input, bucket);
            continue;
        }
        if (!owner_of_stack[bucket->stack]) {
            add_owner(profile, input, bucket);
            owner_of_stack[bucket->stack] = bucket->owner + 1;
        }
        bucket->owner = bucket->owner_in_all = owner_of_stack[bucket->stack] - 1;
    }
}

// Each of a snapshot's buckets has one holder, and gets an owner of its own, so that it can still be told
// from the others on its path. A recording's holdings are summed without their buckets.
static void assign_by_holder(struct profile *profile, struct input *input)
{
    input->is_filtered = !input->facts->snapshot.count;
    for (size_t i = 0; i < input->holdings.count && input->facts->snapshot.count; i++) {
        input->buckets.items[i].stack = input->holders.items[i].path;
        input->is_filtered |= !input->holdings.items[i].passes_filters;
        if (input->holdings.items[i].passes_filters)
            add_owner(profile, input, &input->buckets.items[i]);
    }
}

// Gives each bucket that passes the filters the allocating stack that its blocks are counted to.
static void assign_owners(const struct query *query, struct profile *profile)
{
    AUTO_FREE uint32_t *focused = patterns_match_stacks(&query->focus, profile);
    AUTO_FREE uint32_t *ignored = patterns_match_stacks(&query->ignore, profile);
    // The second half is for the base.
    AUTO_FREE uint32_t *owners = must_calloc(2 * profile->stacks.count, sizeof(uint32_t));
    for (struct input *input = profile->inputs; input < profile->inputs + query->files.count; input++) {
        struct block_filter filter = {query, focused, ignored};
        vector_for_each(thread, &input->thread_names) {
            vector_for_each(word, &query->threads) {
                if (is_thread(*word, thread, profile))
                    id_map_intern(&filter.threads, thread->thread, 0);
            }
        }
        filter_holdings(&filter, input);
        if (query->by_holder)
            assign_by_holder(profile, input);
        else
            assign_by_stack(&filter, profile, input,
                            owners + (input->source->is_base ? profile->stacks.count : 0));
        vector_for_each(holding, &input->holdings)
            holding->owner = holding->bucket == ID_NONE
                                 ? ID_NONE
                                 : input_owner(input, &input->buckets.items[holding->bucket]);
        id_map_deinit(&filter.threads);
    }
}

bool selection_choose_blocks(const struct query *query, struct profile *profile, struct error *error)
{
    if (!choose_source(query, profile, error) || !check_threads(query, profile, error))
        return false;
    AUTO(id_map) grouped_stacks = {0};
    for (size_t i = 0; i < query->files.count; i++)
        put_groups_first(&profile->inputs[i], profile, &grouped_stacks);
    make_room_for_owners(profile);
    assign_owners(query, profile);
    return true;
}

static int compare_marks(const void *first, const void *second)
{
    const struct mark *a = first, *b = second;
    return a->time_us != b->time_us ? COMPARE(a->time_us, b->time_us) : COMPARE(a->name, b->name);
}

void selection_gather_marks(struct profile *profile)
{
    for (const struct input *input = profile->inputs; input < profile->inputs + profile->traces.count;
         input++) {
        vector_for_each(mark, &input->marks)
            vector_push(&profile->marks, (struct mark){input->facts->offset_us + mark->time_us, mark->name,
                                                       input->source->is_base});
    }
    vector_sort(&profile->marks, compare_marks);
}
