#include "reader/analysis/profile.h"

#include "reader/trace/table_reader.h"
#include "share/control.h"
#include "share/util/hash.h"
#include "share/util/text.h"

#include <inttypes.h>

// A row of the current chunk's births, which its deaths refer to.
struct birth {
    uint32_t owner;
    uint64_t count, bytes;
};

struct loader {
    struct profile *profile;
    struct id_map location_ids;
    VECTOR(uint32_t) owner_of_stack; // an index into `allocating` + 1, or 0
    VECTOR(uint32_t) owner_of_origin; // an index into `allocating`; ID_NONE for another source's
    VECTOR(struct birth) births;
    uint32_t peak_number;
    uint64_t rss;
};

static uint32_t add_text(struct profile *profile, const char *text)
{
    return string_pool_add(&profile->strings, text, SIZE_MAX);
}

static uint32_t read_text(struct profile *profile, struct cursor *cursor)
{
    struct cursor text = cursor_counted(cursor);
    return string_pool_add(&profile->strings, (const char *)text.at, cursor_left(&text));
}

static uint32_t intern_location(struct loader *loader, struct location location)
{
    struct profile *profile = loader->profile;
    for (uint64_t key = hash_bytes(0, &location, sizeof location);; key++) {
        uint32_t id = id_map_intern(&loader->location_ids, key, (uint32_t)profile->locations.count);
        if (id == profile->locations.count)
            vector_push(&profile->locations, location);
        if (memcmp(&profile->locations.items[id], &location, sizeof location) == 0)
            return id;
    }
}

// A frame's locations must be added one after another.
static void add_location(struct loader *loader, struct frame *frame, struct location location)
{
    struct profile *profile = loader->profile;
    location.module = profile->module_paths.items[frame->module];
    if (!location.function) {
        const char *module =
            location.module ? path_file_name(profile_text(profile, location.module)) : "[anonymous]";
        AUTO_FREE char *name = must_asprintf("%s+0x%" PRIx64, module, frame->offset);
        location.function = add_text(profile, name);
    }
    if (frame->first_location + frame->location_count != profile->frame_locations.count)
        *frame = (struct frame){frame->module, (uint32_t)profile->frame_locations.count, 0, frame->offset};
    vector_push(&profile->frame_locations, intern_location(loader, location));
    frame->location_count++;
}

static void add_predefined(struct loader *loader)
{
    static const char *const names[PREDEFINED_FRAMES] = {
        [FRAME_NONE] = "[no stack]", [FRAME_CUT] = "[stack cut]", [FRAME_UNFINISHED] = "[unwinding failed]"};
    struct profile *profile = loader->profile;
    vector_push(&profile->module_paths, 0);
    for (uint32_t id = 0; id < PREDEFINED_FRAMES; id++) {
        vector_push(&profile->frames, (struct frame){0});
        add_location(loader, vector_last(&profile->frames), (struct location){add_text(profile, names[id])});
        vector_push(&profile->stacks, (struct stack){STACK_EMPTY, id});
    }
}

static void read_image(struct profile *profile, struct cursor *record)
{
    uint64_t time_us = cursor_varint(record), wall_us = cursor_varint(record);
    profile->pid = cursor_varint(record);
    profile->attached = cursor_varint(record);
    if (profile->image_count++ == 0)
        profile->start_wall_us = wall_us - time_us;
    buffer command = {0};
    for (struct cursor words = cursor_counted(record); cursor_left(&words);) {
        AUTO_FREE char *word = must_strndup((const char *)words.at, cursor_left(&words));
        // A server that sets its title leaves one long word, and padding.
        bool is_title = !command.count && strchr(word, ' ');
        AUTO_FREE char *quoted = is_title ? must_strdup(word) : text_shell_word(word);
        cursor_take(&words, MINIMUM(strlen(word) + 1, cursor_left(&words)));
        size_t length = strlen(quoted);
        while (length && quoted[length - 1] == ' ')
            length--;
        put_bytes(&command, " ", *word && command.count);
        put_bytes(&command, quoted, *word ? length : 0);
    }
    free(profile->command);
    profile->command = must_strndup((const char *)command.items, command.count);
    vector_deinit(&command);
}

static void read_frames(struct profile *profile, struct cursor *record)
{
    struct table_reader table = table_read(record);
    for (uint64_t row[FRAME_COLUMNS]; table_next_row(&table, row, FRAME_COLUMNS);) {
        if (row[FRAME_MODULE] >= profile->module_paths.count || profile->frames.count >= TRACE_MAX_ITEMS)
            cursor_fail(record);
        else
            vector_push(&profile->frames, (struct frame){(uint32_t)row[FRAME_MODULE],
                                                         .offset = table_undelta(&table, FRAME_OFFSET, row)});
    }
}

static void read_symbols(struct loader *loader, struct cursor *record)
{
    struct profile *profile = loader->profile;
    VECTOR(uint32_t) texts = {0};
    vector_push(&texts, 0);
    for (uint64_t count = cursor_varint(record); count && !record->failed; count--)
        vector_push(&texts, read_text(profile, record));
    struct table_reader table = table_read(record);
    for (uint64_t row[SYMBOL_COLUMNS]; table_next_row(&table, row, SYMBOL_COLUMNS);) {
        uint64_t frame = table_undelta(&table, SYMBOL_FRAME, row);
        if (frame < PREDEFINED_FRAMES || frame >= profile->frames.count ||
            row[SYMBOL_FUNCTION] >= texts.count || row[SYMBOL_FILE] >= texts.count ||
            profile->frame_locations.count >= TRACE_MAX_ITEMS)
            cursor_fail(record);
        else
            add_location(loader, &profile->frames.items[frame],
                         (struct location){texts.items[row[SYMBOL_FUNCTION]], texts.items[row[SYMBOL_FILE]],
                                           (uint32_t)row[SYMBOL_LINE]});
    }
    vector_deinit(&texts);
}

static void read_stacks(struct profile *profile, struct cursor *record)
{
    struct table_reader table = table_read(record);
    for (uint64_t row[STACK_COLUMNS]; table_next_row(&table, row, STACK_COLUMNS);) {
        size_t id = profile->stacks.count;
        if (!row[STACK_PARENT] || row[STACK_PARENT] > id || row[STACK_FRAME] >= profile->frames.count ||
            id >= TRACE_MAX_ITEMS)
            cursor_fail(record);
        else
            vector_push(&profile->stacks,
                        (struct stack){(uint32_t)(id - row[STACK_PARENT]), (uint32_t)row[STACK_FRAME]});
    }
}

static uint32_t owner_for(struct loader *loader, uint32_t stack)
{
    struct profile *profile = loader->profile;
    while (loader->owner_of_stack.count <= stack)
        vector_push(&loader->owner_of_stack, 0);
    if (!loader->owner_of_stack.items[stack]) {
        vector_push(&profile->allocating, (struct allocating_stack){stack});
        loader->owner_of_stack.items[stack] = (uint32_t)profile->allocating.count;
    }
    return loader->owner_of_stack.items[stack] - 1;
}

static void read_origins(struct loader *loader, struct cursor *record)
{
    struct table_reader table = table_read(record);
    for (uint64_t row[ORIGIN_COLUMNS]; table_next_row(&table, row, ORIGIN_COLUMNS);) {
        uint64_t stack = table_undelta(&table, ORIGIN_STACK, row);
        if (stack >= loader->profile->stacks.count || loader->owner_of_origin.count >= TRACE_MAX_ITEMS)
            cursor_fail(record);
        else
            vector_push(&loader->owner_of_origin,
                        row[ORIGIN_SOURCE] == SOURCE_HEAP ? owner_for(loader, (uint32_t)stack) : ID_NONE);
    }
}

// A new peak touches no stack. Each notes what it held then just before it next changes.
static struct costs *caught_up_costs(const struct loader *loader, uint32_t owner)
{
    struct allocating_stack *allocating = &loader->profile->allocating.items[owner];
    if (allocating->peak_number != loader->peak_number)
        allocating->costs.of[COST_PEAK] = allocating->costs.of[COST_LEAKED];
    allocating->peak_number = loader->peak_number;
    return &allocating->costs;
}

static void apply_change(struct loader *loader, uint32_t owner, const struct costs *change)
{
    costs_add(caught_up_costs(loader, owner), change);
    costs_add(&loader->profile->totals, change);
}

static void read_births(struct loader *loader, struct cursor *record, bool has_peak)
{
    struct table_reader table = table_read(record);
    loader->births.count = 0;
    for (uint64_t row[BIRTH_COLUMNS]; table_next_row(&table, row, BIRTH_COLUMNS);) {
        uint64_t origin = table_undelta(&table, BIRTH_ORIGIN, row);
        if (origin >= loader->owner_of_origin.count) {
            cursor_fail(record);
            return;
        }
        struct birth birth = {loader->owner_of_origin.items[origin], row[BIRTH_COUNT], row[BIRTH_BYTES]};
        vector_push(&loader->births, birth);
        struct costs change = {{[COST_LEAKED] = birth.bytes,
                                [COST_ALLOCATIONS] = birth.count,
                                [COST_ALLOCATED] = birth.bytes,
                                [COST_PEAK] = has_peak ? birth.bytes - unzigzag(row[BIRTH_SINCE_PEAK]) : 0},
                               .leaked_blocks = birth.count};
        if (birth.owner != ID_NONE)
            apply_change(loader, birth.owner, &change);
    }
}

static void read_deaths(struct loader *loader, struct cursor *record, bool has_peak)
{
    struct table_reader table = table_read(record);
    // The lifetimes, which come last, are not needed for any cost.
    for (uint64_t row[DEATH_LONGEST]; table_next_row(&table, row, DEATH_LONGEST);) {
        uint64_t index = table_undelta(&table, DEATH_ROW, row);
        if (index >= loader->births.count) {
            cursor_fail(record);
            return;
        }
        const struct birth *birth = &loader->births.items[index];
        uint64_t count = row[DEATH_AGE] ? row[DEATH_COUNT] : birth->count - row[DEATH_COUNT];
        uint64_t bytes = row[DEATH_AGE] ? row[DEATH_BYTES] : birth->bytes - row[DEATH_BYTES];
        struct costs change = {{[COST_LEAKED] = -bytes,
                                [COST_PEAK] = has_peak ? -bytes : 0,
                                [COST_TEMPORARY] = row[DEATH_TEMPORARY]},
                               .frees = row[DEATH_MANNER] == MANNER_EXEC ? 0 : count,
                               .leaked_blocks = -count};
        if (birth->owner != ID_NONE)
            apply_change(loader, birth->owner, &change);
    }
}

static void read_readings(struct loader *loader, struct cursor *record)
{
    struct table_reader table = table_read(record);
    for (uint64_t row[READING_COLUMNS]; table_next_row(&table, row, READING_COLUMNS);) {
        if (row[READING_KIND] == READING_RSS)
            loader->rss = row[READING_VALUE];
        else if (row[READING_KIND] == READING_LOST_EVENTS)
            loader->profile->lost_events = row[READING_VALUE];
        else if (row[READING_KIND] == READING_OLDER_FREES)
            loader->profile->older_frees = row[READING_VALUE];
    }
}

static void read_chunk(struct loader *loader, struct cursor *record)
{
    struct profile *profile = loader->profile;
    struct costs *totals = &profile->totals;
    uint64_t end_us = cursor_varint(record);
    read_readings(loader, record);
    uint64_t source = cursor_varint(record), peak = cursor_varint(record);
    if (record->failed || source != SOURCE_HEAP)
        return;
    if (peak) {
        loader->peak_number++;
        totals->of[COST_PEAK] = totals->of[COST_LEAKED];
        profile->peak_us = peak - 1;
    }
    read_births(loader, record, peak);
    read_deaths(loader, record, peak);
    if (peak)
        timeline_add(&profile->timeline,
                     (struct moment){profile->peak_us, {totals->of[COST_PEAK], loader->rss}});
    timeline_add(&profile->timeline, (struct moment){end_us, {totals->of[COST_LEAKED], loader->rss}});
    profile->duration_us = profile->timeline.last.time_us;
}

static void read_record(struct loader *loader, uint64_t type, struct cursor *record)
{
    struct profile *profile = loader->profile;
    switch (type) {
    case RECORD_HEADER: // two traces were joined with cat
        cursor_fail(record);
        break;
    case RECORD_IMAGE:
        read_image(profile, record);
        break;
    case RECORD_MODULE:
        vector_push(&profile->module_paths, read_text(profile, record));
        break;
    case RECORD_FRAMES:
        read_frames(profile, record);
        break;
    case RECORD_SYMBOLS:
        read_symbols(loader, record);
        break;
    case RECORD_STACKS:
        read_stacks(profile, record);
        break;
    case RECORD_ORIGINS:
        read_origins(loader, record);
        break;
    case RECORD_CHUNK:
        read_chunk(loader, record);
        break;
    case RECORD_END:
        profile->end_reason = cursor_varint(record);
        profile->end_detail = cursor_varint(record);
        profile->has_end = !record->failed;
        break;
    default:
        break;
    }
}

static void finish_loading(struct loader *loader)
{
    struct profile *profile = loader->profile;
    for (uint32_t owner = 0; owner < profile->allocating.count; owner++)
        caught_up_costs(loader, owner);
    vector_for_each(frame, &profile->frames) {
        if (!frame->location_count)
            add_location(loader, frame, (struct location){0});
    }
    id_map_deinit(&loader->location_ids);
    vector_deinit(&loader->owner_of_stack);
    vector_deinit(&loader->owner_of_origin);
    vector_deinit(&loader->births);
}

bool profile_init(struct profile *profile, int fd, struct error *error)
{
    struct file_reader file;
    struct loader loader = {profile};
    struct cursor record;
    *profile = (struct profile){.command = must_strdup("")};
    string_pool_init(&profile->strings);
    add_predefined(&loader);
    bool is_trace = file_reader_init(&file, fd, error);
    for (uint64_t type; is_trace && file_reader_next(&file, &type, &record);) {
        read_record(&loader, type, &record);
        if (record.failed)
            file.state = FILE_DAMAGED;
    }
    profile->file_state = file.state;
    profile->sound_bytes = file.frame_offset;
    file_reader_deinit(&file);
    finish_loading(&loader);
    return is_trace;
}

void profile_deinit(struct profile *profile)
{
    string_pool_deinit(&profile->strings);
    vector_deinit(&profile->module_paths);
    vector_deinit(&profile->locations);
    vector_deinit(&profile->frame_locations);
    vector_deinit(&profile->frames);
    vector_deinit(&profile->stacks);
    vector_deinit(&profile->allocating);
    vector_deinit(&profile->timeline.moments);
    free(profile->command);
}

bool profile_is_complete(const struct profile *profile)
{
    return profile->has_end && profile->file_state == FILE_SOUND &&
           !end_reason_is_failure(profile->end_reason);
}
