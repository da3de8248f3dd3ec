#include "reader/analysis/rows.h"

// How many rows ahead memory is asked for, since a chunk's origins come in no order.
enum { LOOKAHEAD = 12 };

void adder_deinit(struct adder *adder)
{
    vector_deinit(&adder->rows.births);
    vector_deinit(&adder->births);
    id_map_deinit(&adder->release_ids);
}

void adder_read(struct adder *adder, const struct player *player, struct cursor *parts)
{
    const struct input *input = player->input;
    chunk_part_read(&adder->rows, parts, input->counted_source);
    adder->births.count = 0;
    vector_for_each(entry, &adder->rows.births) {
        if (entry->origin >= input->origins.count) {
            cursor_fail(parts);
            break;
        }
        const struct origin *origin = &input->origins.items[entry->origin];
        vector_push(&adder->births,
                    (struct owned_row){origin->owner, origin->size_class, origin->is_realloc});
    }
    adder->births.count = parts->failed ? 0 : adder->births.count;
}

// A new peak touches no stack. Each notes what it held then just before it next changes.
ALWAYS_INLINE struct allocating_stack *caught_up(const struct adder *adder, uint32_t owner)
{
    struct allocating_stack *allocating = &adder->profile->allocating.items[owner];
    if (allocating->peak_number != adder->peak_number)
        allocating->costs.of[COST_PEAK] = allocating->costs.of[COST_LEAKED];
    allocating->peak_number = adder->peak_number;
    return allocating;
}

void adder_note_peak(struct adder *adder)
{
    adder->peak_number++;
    adder->peak_bytes = adder->live_bytes;
}

void adder_finish(struct adder *adder)
{
    for (uint32_t owner = 0; owner < adder->profile->allocating.count; owner++) {
        if (adder->profile->allocating.items[owner].is_base == adder->is_base)
            caught_up(adder, owner);
    }
}

static void observe(const struct adder *adder, const struct player *player, uint32_t owner, uint64_t born,
                    struct costs change)
{
    adder->observer->observe(adder->observer->context,
                             &(struct observation){owner, player_time_of(player, born), player->start_us,
                                                   player->end_us, &change});
}

ALWAYS_INLINE void add_change(struct adder *adder, const struct player *player, struct owned_row *birth,
                              uint64_t born, struct costs change)
{
    if (unlikely(adder->observer)) {
        observe(adder, player, birth->owner, born, change);
        return;
    }
    costs_add(&caught_up(adder, birth->owner)->costs, &change);
    adder->live_bytes += change.of[COST_LEAKED];
    adder->peak_bytes += change.of[COST_PEAK];
    birth->change += change.of[COST_LEAKED];
}

static void add_to_curve(const struct adder *adder, const struct owned_row *birth)
{
    if (birth->change && !adder->is_base)
        changes_add_at(&adder->profile->allocating.items[birth->owner].changes, adder->part, birth->change);
}

ALWAYS_INLINE void prefetch_stack(const struct adder *adder, size_t row)
{
    enum { CACHE_LINE = 64 };
    if (row >= adder->births.count || adder->births.items[row].owner == ID_NONE)
        return;
    const char *stack = (const char *)&adder->profile->allocating.items[adder->births.items[row].owner];
    for (size_t at = 0; at < sizeof(struct allocating_stack); at += CACHE_LINE)
        machine_prefetch(stack + at);
}

ALWAYS_INLINE void add_birth(struct adder *adder, const struct player *player, struct batch batch, size_t row)
{
    const struct birth_entry *entry = &adder->rows.births.items[row];
    struct owned_row *birth = &adder->births.items[row];
    uint64_t count = entry->count, bytes = entry->bytes;
    prefetch_stack(adder, row + LOOKAHEAD);
    if (birth->owner == ID_NONE || batch.first_chunk - player->first_counted >= player->counted)
        return;
    add_change(adder, player, birth, batch.first_chunk,
               (struct costs){
                   {[COST_LEAKED] = bytes,
                    [COST_ALLOCATIONS] = count,
                    [COST_ALLOCATED] = bytes,
                    [COST_PEAK] = batch.has_peak ? bytes - entry->since_peak : 0},
                   .leaked_blocks = count,
                   .size_classes = (uint64_t)(count != 0) << birth->size_class,
                   .last_allocation_us = count ? adder->step_end_us - adder->profile->start_us : 0,
               });
    if (birth->is_realloc && !adder->observer) {
        adder->profile->allocating.items[birth->owner].reallocations += count;
        adder->profile->allocating.items[birth->owner].reallocated_bytes += bytes;
    }
}

static void add_release(struct adder *adder, struct release_sum release)
{
    struct profile *profile = adder->profile;
    // Ids take 28 bits.
    uint64_t key = (uint64_t)release.manner << 56 | (uint64_t)release.releaser << 28 | release.owner;
    uint32_t id = id_map_intern(&adder->release_ids, key, (uint32_t)profile->releases.count);
    if (id == profile->releases.count)
        vector_push(&profile->releases,
                    (struct release_sum){release.owner, release.releaser, release.manner});
    profile->releases.items[id].count += release.count;
    profile->releases.items[id].bytes += release.bytes;
}

static bool is_freed(const struct death_entry *death)
{
    return death->manner != MANNER_EXEC && !manner_is_lost(death->manner);
}

ALWAYS_INLINE void add_death(struct adder *adder, const struct player *player, struct owned_row *birth,
                             const struct death_entry *death, uint64_t born, bool has_peak)
{
    if (birth->owner == ID_NONE)
        return;
    if (born < player->first_counted && is_freed(death) && !adder->is_base && !adder->observer)
        adder->profile->older_frees += death->count;
    if (born - player->first_counted >= player->counted)
        return;
    if (unlikely(manner_is_lost(death->manner))) {
        add_change(adder, player, birth, born,
                   (struct costs){{[COST_UNREACHABLE] = death->bytes},
                                  .unreachable_blocks = death->count,
                                  .indirectly_unreachable = death->manner == MANNER_LOST ? 0 : death->bytes});
        return;
    }
    const struct death_entry freed = is_freed(death) ? *death : (struct death_entry){0};
    add_change(adder, player, birth, born,
               (struct costs){{[COST_LEAKED] = -death->bytes,
                               [COST_PEAK] = has_peak ? -death->bytes : 0,
                               [COST_TEMPORARY] = death->temporary},
                              .leaked_blocks = -death->count,
                              .frees = freed.count,
                              .lifetimes_us = freed.lifetimes_us,
                              .longest_us = freed.longest_us,
                              .collections = freed.collections,
                              .most_collections = freed.most_collections});
    if (adder->wants_releases && (freed.count || freed.bytes) && !adder->observer)
        add_release(adder, (struct release_sum){
                               birth->owner,
                               merged_id(death->releaser, PREDEFINED_STACKS, player->input->first_stack),
                               death->manner == MANNER_REALLOC ? MANNER_REALLOC : MANNER_FREE, death->count,
                               death->bytes});
}

// False after the last. `oldest_age` is that of the trace's start.
ALWAYS_INLINE bool next_death(struct adder *adder, const struct player *player, uint64_t oldest_age,
                              struct death_entry *death)
{
    if (!chunk_part_next_death(&adder->rows, death))
        return false;
    if (likely(death->age <= oldest_age && death->releaser < player->input->stack_count))
        return true;
    cursor_fail(adder->rows.deaths.whole);
    return false;
}

static void add_to_curves(struct adder *adder)
{
    const struct allocating_stack *stacks = adder->profile->allocating.items;
    struct owned_row *births = adder->births.items;
    size_t count = 0;
    for (size_t row = 0; row < adder->births.count; row++) {
        births[count] = births[row];
        count += births[row].change != 0;
    }
    for (size_t row = 0; row < count; row++) {
        if (row + (size_t)2 * LOOKAHEAD < count)
            machine_prefetch(&stacks[births[row + (size_t)2 * LOOKAHEAD].owner].changes);
        const struct changes *ahead =
            row + LOOKAHEAD < count ? stacks[births[row + LOOKAHEAD].owner].changes : NULL;
        if (ahead)
            machine_prefetch(&ahead->bytes[adder->part]);
        add_to_curve(adder, &births[row]);
    }
}

void adder_add_batch(struct adder *adder, const struct player *player, struct batch batch)
{
    uint64_t oldest_age = batch.first_chunk / batch.length;
    size_t row = 0;
    // Births keep pace with the deaths, so that each stack is fetched once.
    for (struct death_entry death; next_death(adder, player, oldest_age, &death);) {
        uint64_t born = batch.first_chunk - death.age * batch.length;
        for (; row <= death.birth; row++)
            add_birth(adder, player, batch, row);
        if (born >= player->elders_end)
            add_death(adder, player, &adder->births.items[death.birth], &death, born, batch.has_peak);
    }
    for (; row < adder->births.count; row++)
        add_birth(adder, player, batch, row);
    add_to_curves(adder);
}

uint64_t adder_add_elders(struct adder *adder, struct player *player)
{
    const struct input *input = player->input;
    uint64_t older_bytes = 0;
    for (struct death_entry death; course_reader_next_elder(&player->course, &death);) {
        if (death.birth >= input->origins.count || death.age > player->index ||
            death.releaser >= input->stack_count) {
            cursor_fail(&player->chunk);
            break;
        }
        uint64_t born = player->index - death.age;
        if (born >= player->elders_end)
            continue;
        struct owned_row birth = {input->origins.items[death.birth].owner};
        older_bytes += born < player->first_counted && !manner_is_lost(death.manner) ? death.bytes : 0;
        add_death(adder, player, &birth, &death, born, false);
        add_to_curve(adder, &birth);
    }
    return older_bytes;
}

void adder_add_to_peak(struct adder *adder, const struct player *player, struct batch batch,
                       uint64_t elders_end)
{
    uint64_t oldest_age = batch.first_chunk / batch.length;
    for (size_t row = 0; row < adder->births.count; row++) {
        const struct birth_entry *entry = &adder->rows.births.items[row];
        adder->births.items[row].change = entry->bytes - (batch.has_peak ? entry->since_peak : 0);
    }
    for (struct death_entry death; next_death(adder, player, oldest_age, &death);) {
        if (batch.first_chunk - death.age * batch.length >= elders_end && !manner_is_lost(death.manner))
            adder->births.items[death.birth].change -= death.bytes;
    }
    vector_for_each(birth, &adder->births) {
        if (birth->change && birth->owner != ID_NONE)
            adder->profile->allocating.items[birth->owner].costs.of[COST_PEAK] += birth->change;
    }
}
