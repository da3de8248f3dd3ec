#include "reader/store/choice.h"

#include "reader/trace/rewrite/trace_scan.h"

enum {
    // A trend is judged only in a trace of one process, so this many ended ones of each sort stay unfolded.
    KEPT_OOM_KILLS = 48,
    KEPT_FAILURES = 16,
    KEPT_NEWEST = 16,
    KEPT_LONGEST = 8,
    KEPT_LARGEST = 4,
    FINEST_BAD_ENDS = 4,
    MOST_SNAPSHOTS = 256,

    LEAST_TO_FOLD = 16,
    MOST_TO_FOLD = 32,
    MOST_SOFT_COARSENESS = 3,
    SMALL_BYTES = 8 << 10,
    LEAST_GROWTH_BYTES = 64 << 10,
    SETTLED_US = 600000000,
};

// How much an ended process's own trace matters. Each is the factor by which it may be larger than others.
enum worth { WORTH_NONE = 0, WORTH_SAMPLE = 1, WORTH_BAD_END = 2, WORTH_LATEST_BAD_END = 16 };

struct chooser {
    struct inventory *inventory;
    const struct circumstances *now;
    enum worth *worths; // by item
    VECTOR(struct item *) ended; // the latest first
};

void step_deinit(struct step *step)
{
    vector_deinit(&step->items);
}

static enum worth *worth_of(const struct chooser *chooser, const struct item *item)
{
    return &chooser->worths[item - chooser->inventory->items.items];
}

static bool is_available(const struct chooser *chooser, const struct item *item)
{
    return item->state == ITEM_IN_USE && item->name.kind != FOLDER_SNAPSHOT &&
           chooser->now->now_us >= item->not_before_us &&
           (item->name.kind == FOLDER_FOLDED || item->has_process || item->entry->is_being_written);
}

static uint64_t time_since(const struct chooser *chooser, uint64_t wall_us)
{
    return chooser->now->now_us - MINIMUM(chooser->now->now_us, wall_us);
}

#define DESCENDING(name, field) \
    static int name(const void *a, const void *b) \
    { \
        return COMPARE((*(struct item *const *)b)->field, (*(struct item *const *)a)->field); \
    }
DESCENDING(by_end, process.to_wall_us)
DESCENDING(by_length, process.recorded_us)
DESCENDING(by_rss, process.rss)
DESCENDING(by_size, entry->size)

static void keep_first(struct chooser *chooser, size_t count)
{
    for (size_t i = 0; i < MINIMUM(count, chooser->ended.count); i++)
        *worth_of(chooser, chooser->ended.items[i]) = WORTH_SAMPLE;
}

static void weigh_ended(struct chooser *chooser)
{
    vector_for_each(item, &chooser->inventory->items) {
        if (item_is_ended_recording(item) && is_available(chooser, item))
            vector_push(&chooser->ended, item);
    }
    vector_sort(&chooser->ended, by_rss);
    keep_first(chooser, KEPT_LARGEST);
    vector_sort(&chooser->ended, by_length);
    keep_first(chooser, KEPT_LONGEST);
    // Each stretch of time keeps its longest process. A stretch is about half as long as it is old.
    AUTO(id_map) stretches = {0};
    vector_for_each(item, &chooser->ended) {
        uint64_t end_us = (*item)->process.to_wall_us;
        unsigned bits = size_class_of(MAXIMUM(time_since(chooser, end_us), SETTLED_US) / 4);
        if (id_map_add(&stretches, end_us >> bits << 6 | bits))
            *worth_of(chooser, *item) = WORTH_SAMPLE;
    }
    vector_sort(&chooser->ended, by_end);
    keep_first(chooser, KEPT_NEWEST);
    size_t kills = 0, failures = 0;
    vector_for_each(item, &chooser->ended) {
        if (!process_ended_badly(&(*item)->process))
            continue;
        bool is_kill = (*item)->process.end_reason == END_OOM_KILLED;
        size_t rank = is_kill ? kills++ : failures++;
        if (rank < (is_kill ? KEPT_OOM_KILLS : KEPT_FAILURES))
            *worth_of(chooser, *item) =
                rank < (is_kill ? FINEST_BAD_ENDS : 1) ? WORTH_LATEST_BAD_END : WORTH_BAD_END;
    }
}

// A report reads every chunk's time, so the more traces there are, the fewer chunks each may have.
static unsigned usual_coarseness(const struct chooser *chooser, const struct item *item)
{
    size_t live = chooser->inventory->live_count;
    unsigned least = item->entry->is_being_written                      ? (unsigned)(live > 4) + (live > 32)
                     : item->name.kind == FOLDER_FOLDED                 ? 1
                     : *worth_of(chooser, item) == WORTH_LATEST_BAD_END ? 1
                                                                        : 2;
    unsigned present = (unsigned)MINIMUM(item->entry->overview.coarseness, COARSEST);
    return MAXIMUM(least, present - (present && chooser->now->has_plenty));
}

static struct step step_on(struct item *item, unsigned coarseness)
{
    struct step step = {item->name.kind == FOLDER_FOLDED ? STEP_FOLD : STEP_COARSEN,
                        .coarseness = MINIMUM(coarseness, COARSEST), .drops_stacks = coarseness > COARSEST};
    vector_push(&step.items, item);
    return step;
}

// A fold takes in the folded traces that are not much larger than the rest, so that each byte is rewritten
// only a few times. Near the bound it takes all, since each has its own copy of the stacks.
static void add_folded(const struct chooser *chooser, struct step *step)
{
    AUTO_FREE VECTOR(struct item *) folded = {0};
    uint64_t bytes = 0;
    vector_for_each(item, &step->items)
        bytes += (*item)->entry->size / 4;
    vector_for_each(item, &chooser->inventory->items) {
        if (item_is(item, FOLDER_FOLDED) && is_available(chooser, item) && !item->is_suspect &&
            item != step->items.items[0])
            vector_push(&folded, item);
    }
    vector_sort(&folded, by_size);
    for (size_t i = folded.count; i-- && !step->items.items[0]->is_suspect;) {
        struct item *item = folded.items[i];
        if (item->entry->size > 2 * bytes + LEAST_GROWTH_BYTES && chooser->now->pressure != PRESSURE_HARD)
            break;
        bytes += item->entry->size;
        step->coarseness = MAXIMUM(step->coarseness, usual_coarseness(chooser, item));
        vector_push(&step->items, item);
    }
}

static bool is_spent(const struct item *item)
{
    return item_bytes(item) <= SMALL_BYTES || item->entry->overview.coarseness >= COARSEST;
}

// Folds the oldest recordings that are worth no more than this. One that has failed in a fold goes alone.
static struct step fold_ended(const struct chooser *chooser, enum worth worth, size_t least)
{
    struct step step = {STEP_FOLD, .coarseness = 1};
    for (size_t i = chooser->ended.count; i-- && step.items.count < MOST_TO_FOLD;) {
        struct item *item = chooser->ended.items[i];
        if (*worth_of(chooser, item) > worth || (*worth_of(chooser, item) && !is_spent(item)))
            continue;
        step.items.count = item->is_suspect ? 0 : step.items.count;
        vector_push(&step.items, item);
        if (item->is_suspect || worth > WORTH_BAD_END) {
            least = 1;
            break;
        }
    }
    if (step.items.count >= least) {
        add_folded(chooser, &step);
        return step;
    }
    step_deinit(&step);
    return (struct step){STEP_NONE};
}

static struct step remove_snapshot(const struct chooser *chooser)
{
    struct step step = {STEP_NONE};
    struct item *oldest = NULL, *too_large = NULL;
    size_t count = 0;
    uint64_t keep_bytes = chooser->now->keep_bytes;
    vector_for_each(item, &chooser->inventory->items) {
        if (!item_is(item, FOLDER_SNAPSHOT) || item->entry->is_being_written || item->not_before_us)
            continue;
        count++;
        oldest = oldest ?: item;
        too_large = item_bytes(item) > keep_bytes / 2 ? item : too_large;
    }
    bool is_pressed = chooser->now->pressure == PRESSURE_HARD;
    if (is_pressed && too_large)
        vector_push(&step.items, too_large);
    else if (count > MOST_SNAPSHOTS ||
             (is_pressed && count > 1 && chooser->inventory->snapshot_bytes > keep_bytes / 4))
        vector_push(&step.items, oldest);
    step.kind = step.items.count ? STEP_REMOVE : STEP_NONE;
    return step;
}

static bool has_grown(const struct item *item)
{
    return item->entry->size > item->rewritten_size + item->rewritten_size / 4;
}

// Returns how coarse the trace becomes next under pressure. One more than COARSEST drops stacks.
static unsigned next_coarseness(const struct chooser *chooser, const struct item *item)
{
    unsigned usual = usual_coarseness(chooser, item);
    return usual + (usual == item->entry->overview.coarseness && !has_grown(item));
}

// The trace that gives way is the largest, counting the fine ones for more. Stacks go last.
static double burden_of(const struct chooser *chooser, const struct item *item)
{
    enum { WORTH_OF_LIVE = 4, WORTH_OF_STACKS = 256 };
    unsigned next = next_coarseness(chooser, item);
    double bytes = (double)item_bytes(item);
    double worth = item->entry->is_being_written ? WORTH_OF_LIVE : MAXIMUM(*worth_of(chooser, item), 1);
    bool is_hard = chooser->now->pressure == PRESSURE_HARD;
    if (item->has_process && is_spent(item))
        return is_hard ? bytes / worth : 0;
    if (item_bytes(item) <= SMALL_BYTES / 2 || (!is_hard && next > MOST_SOFT_COARSENESS))
        return 0;
    if (next > COARSEST)
        return item->is_at_least_size ? 0 : bytes / WORTH_OF_STACKS;
    return bytes * (1 << (COARSEST - next)) / worth;
}

static struct step relieve(const struct chooser *chooser)
{
    struct item *heaviest = NULL;
    double most = 0;
    vector_for_each(item, &chooser->inventory->items) {
        double burden = is_available(chooser, item) ? burden_of(chooser, item) : 0;
        heaviest = burden > most ? item : heaviest;
        most = MAXIMUM(most, burden);
    }
    if (!heaviest)
        return (struct step){STEP_NONE};
    if (heaviest->has_process && is_spent(heaviest))
        return fold_ended(chooser, *worth_of(chooser, heaviest), 1);
    struct step step = step_on(heaviest, next_coarseness(chooser, heaviest));
    if (step.kind == STEP_FOLD && chooser->now->pressure == PRESSURE_HARD)
        add_folded(chooser, &step);
    step.drops_stacks &= step.items.count == 1;
    return step;
}

// A live trace is rewritten when it has doubled, and an ended one each time that its age has grown fourfold.
static bool is_due(const struct chooser *chooser, const struct item *item)
{
    const struct folder_entry *entry = item->entry;
    if (entry->is_being_written)
        return entry->size > 2 * item->rewritten_size + LEAST_GROWTH_BYTES;
    uint64_t end_us = entry->overview.end_wall_us ?: item->process.to_wall_us;
    uint64_t age_us = time_since(chooser, end_us);
    return item_bytes(item) > SMALL_BYTES && age_us > SETTLED_US &&
           (!entry->overview.end_wall_us || time_since(chooser, item->rewritten_us) > age_us - age_us / 4);
}

static struct step choose(struct chooser *chooser)
{
    const struct circumstances *now = chooser->now;
    struct step step = remove_snapshot(chooser);
    if (!step.kind && (!now->is_last || now->pressure == PRESSURE_HARD))
        step = fold_ended(chooser, WORTH_NONE, now->pressure == PRESSURE_HARD ? 1 : LEAST_TO_FOLD);
    if (!step.kind && now->pressure == PRESSURE_HARD)
        step = relieve(chooser);
    if (step.kind || now->is_last)
        return step;
    vector_for_each(item, &chooser->inventory->items) {
        if (is_available(chooser, item) && is_due(chooser, item))
            return step_on(item, usual_coarseness(chooser, item));
    }
    return now->pressure == PRESSURE_SOFT ? relieve(chooser) : step;
}

struct step choose_step(struct inventory *inventory, const struct circumstances *now)
{
    struct chooser chooser = {inventory, now, must_calloc(inventory->items.count, sizeof *chooser.worths)};
    weigh_ended(&chooser);
    struct step step = choose(&chooser);
    free(chooser.worths);
    vector_deinit(&chooser.ended);
    return step;
}
