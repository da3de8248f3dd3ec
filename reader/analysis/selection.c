#include "reader/analysis/selection.h"

#include "reader/analysis/patterns.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <sys/mman.h>

static bool is_thread(const char *word, const struct thread_name *thread, const struct profile *profile)
{
    uint64_t tid;
    const char *name = profile_text(profile, thread->name);
    // The kernel keeps 15 bytes of a name.
    return (parse_count(word, UINT64_MAX, &tid) && tid == thread->tid) ||
           (*name && (fnmatch(word, name, 0) == 0 || strncmp(word, name, 15) == 0));
}

static bool check_threads(const struct input *inputs, const struct query *query,
                          const struct profile *profile, struct error *error)
{
    enum { LISTED = 12 };
    vector_for_each(word, &query->threads) {
        bool found = false;
        for (size_t i = 0; i < query->files.count; i++) {
            vector_for_each(thread, &inputs[i].thread_names)
                found |= is_thread(*word, thread, profile);
        }
        if (found)
            continue;
        error_set(error, "no thread '%s' allocated; those that did are:", *word);
        for (size_t i = 0; i < MINIMUM(inputs->thread_names.count, LISTED); i++) {
            const struct thread_name *thread = &inputs->thread_names.items[i];
            error_set(error, "%s %" PRIu64 " (%s)", error->text, thread->tid,
                      profile_text(profile, thread->name));
        }
        return fail(error, "%s%s", error->text, inputs->thread_names.count > LISTED ? " and more" : "");
    }
    return true;
}

static bool choose_source(struct input *inputs, const struct query *query, struct profile *profile,
                          struct error *error)
{
    uint32_t heap = profile_add_text(profile, "heap");
    if (!profile->sources.count)
        vector_push(&profile->sources, (struct profile_source){inputs->source_names[SOURCE_HEAP] = heap});
    profile->source = query->source                        ? profile_add_text(profile, query->source)
                      : profile_find_source(profile, heap) ? heap
                                                           : profile->sources.items[0].name;
    for (struct input *input = inputs; input < inputs + query->files.count; input++) {
        input->counted_source = 0;
        while (input->counted_source < MAX_SOURCES &&
               input->source_names[input->counted_source] != profile->source)
            input->counted_source++;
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

// `known` maps a group and a stack to the same stack below that group.
static uint32_t below_group(struct profile *profile, struct id_map *known, uint32_t group, uint32_t stack)
{
    VECTOR(uint32_t) path = {0};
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
    vector_deinit(&path);
    return result;
}

static void put_groups_first(struct input *input, struct profile *profile)
{
    struct id_map known = {0};
    vector_for_each(origin, &input->origins) {
        if (origin->source != input->counted_source || !origin->group ||
            profile->stacks.count >= TRACE_MAX_ITEMS)
            continue;
        origin->stack = below_group(profile, &known, origin->group, origin->stack);
        profile->has_groups = true;
    }
    id_map_deinit(&known);
}

// Every row of every chunk touches one of these, in no order, so they get huge pages.
static void make_room_for_owners(const struct input *inputs, size_t count, struct profile *profile)
{
    size_t most = 0;
    for (const struct input *input = inputs; input < inputs + count; input++)
        most += input->origins.count;
    vector_reserve(&profile->allocating, most);
    char *start = (char *)profile->allocating.items;
    size_t size = most * sizeof *profile->allocating.items, gap = -(uintptr_t)start % MACHINE_HUGE_PAGE_SIZE;
    if (size > gap)
        madvise(start + gap, ROUND_DOWN(size - gap, MACHINE_HUGE_PAGE_SIZE), MADV_HUGEPAGE);
}

// Gives each origin that passes the filters the allocating stack that its blocks are counted to.
static void assign_owners(struct input *inputs, const struct query *query, struct profile *profile)
{
    AUTO_FREE uint32_t *focused = patterns_match_stacks(&query->focus, profile);
    AUTO_FREE uint32_t *ignored = patterns_match_stacks(&query->ignore, profile);
    AUTO_FREE uint32_t *owner_of_stack = must_calloc(profile->stacks.count, sizeof(uint32_t)); // + 1
    for (struct input *input = inputs; input < inputs + query->files.count; input++) {
        struct id_map chosen_threads = {0};
        vector_for_each(thread, &input->thread_names) {
            vector_for_each(word, &query->threads) {
                if (is_thread(*word, thread, profile))
                    id_map_intern(&chosen_threads, thread->thread, 0);
            }
        }
        memset(owner_of_stack, 0, PREDEFINED_STACKS * sizeof(uint32_t));
        vector_for_each(origin, &input->origins) {
            if (origin->source != input->counted_source || (query->focus.count && !focused[origin->stack]) ||
                (query->ignore.count && ignored[origin->stack]) ||
                (query->threads.count && id_map_find(&chosen_threads, origin->thread) == ID_NONE)) {
                input->is_filtered |= origin->source == input->counted_source;
                continue;
            }
            if (!owner_of_stack[origin->stack]) {
                vector_push(&profile->allocating,
                            (struct allocating_stack){origin->stack, .is_base = input->source->is_base});
                owner_of_stack[origin->stack] = (uint32_t)profile->allocating.count;
            }
            origin->owner = owner_of_stack[origin->stack] - 1;
        }
        id_map_deinit(&chosen_threads);
    }
}

bool selection_choose_blocks(struct input *inputs, const struct query *query, struct profile *profile,
                             struct error *error)
{
    if (!choose_source(inputs, query, profile, error) || !check_threads(inputs, query, profile, error))
        return false;
    for (size_t i = 0; i < query->files.count; i++)
        put_groups_first(&inputs[i], profile);
    make_room_for_owners(inputs, query->files.count, profile);
    assign_owners(inputs, query, profile);
    return true;
}

static int compare_marks(const void *first, const void *second)
{
    const struct mark *a = first, *b = second;
    return a->time_us != b->time_us ? COMPARE(a->time_us, b->time_us) : COMPARE(a->name, b->name);
}

void selection_gather_marks(const struct input *inputs, size_t count, struct profile *profile)
{
    for (const struct input *input = inputs; input < inputs + count; input++) {
        vector_for_each(mark, &input->marks)
            vector_push(&profile->marks, (struct mark){input->facts->offset_us + mark->time_us, mark->name,
                                                       input->source->is_base});
    }
    vector_sort(&profile->marks, compare_marks);
}

// The first of that name from `earliest_us` on.
static bool find_mark(const struct profile *profile, const char *name, bool is_base, uint64_t earliest_us,
                      uint64_t *time_us, struct error *error)
{
    enum { LISTED = 12 };
    struct id_map listed = {0};
    vector_for_each(mark, &profile->marks) {
        if (mark->is_base == is_base && mark->time_us >= earliest_us &&
            text_equal(profile_text(profile, mark->name), name)) {
            *time_us = mark->time_us;
            return true;
        }
    }
    error_set(error, "'%s' is not a time, nor a mark%s%s; write it as 90, 90s, 2m or 1h30m", name,
              is_base ? " in the base" : "", earliest_us > 1 ? " after --from" : "");
    vector_for_each(mark, &profile->marks) {
        uint32_t fresh = (uint32_t)listed.count;
        if (fresh < LISTED && id_map_intern(&listed, mark->name, fresh) == fresh)
            error_set(error, "%s%s'%s'", error->text, fresh ? ", " : ", or choose from ",
                      profile_text(profile, mark->name));
    }
    id_map_deinit(&listed);
    return false;
}

bool selection_set_window(const struct input *inputs, struct query *query, const struct profile *profile,
                          bool is_base, struct error *error)
{
    uint64_t end_us = 0;
    if ((query->from_mark && !find_mark(profile, query->from_mark, is_base, 0, &query->from_us, error)) ||
        (query->to_mark &&
         !find_mark(profile, query->to_mark, is_base, query->from_us + 1, &query->to_us, error)))
        return false;
    if (query->to_us && query->to_us <= query->from_us)
        return fail(error, "--to must be later than --from, which is at %s",
                    human_duration(query->from_us).text);
    for (const struct input *input = inputs; input < inputs + query->files.count; input++)
        end_us = input->source->is_base
                     ? end_us
                     : MAXIMUM(end_us, input->facts->offset_us + input->facts->duration_us);
    return is_base || !query->from_us || query->from_us < end_us ||
           fail(error, "--from lies beyond the end of the recording, which lasts %s",
                human_duration(end_us).text);
}
