#include "reader/analysis/load/input.h"

#include "reader/trace/table_reader.h"
#include "share/protocol/control.h"
#include "share/util/text.h"

void input_begin(struct input *input, const struct profile *profile)
{
    input->first_module = (uint32_t)profile->modules.count;
    input->first_frame = (uint32_t)profile->frames.count;
    input->first_location = (uint32_t)profile->frame_locations.count;
    input->first_stack = (uint32_t)profile->stacks.count;
    input->stack_count = PREDEFINED_STACKS;
}

void input_deinit(struct input *input)
{
    vector_deinit(&input->buckets);
    vector_deinit(&input->stack_ids);
    vector_deinit(&input->thread_names);
    vector_deinit(&input->groups);
    vector_deinit(&input->holder_record);
    vector_deinit(&input->holders);
    vector_deinit(&input->holdings);
    vector_deinit(&input->marks);
    vector_deinit(&input->lost_holders);
    vector_deinit(&input->segments);
}

static uint32_t read_text(struct profile *profile, struct cursor *cursor)
{
    struct cursor text = cursor_counted(cursor);
    return string_pool_add(&profile->strings, (const char *)text.at, cursor_left(&text));
}

static char *command_line(struct cursor words)
{
    buffer command = {0};
    while (cursor_left(&words)) {
        AUTO_FREE char *word = must_strndup((const char *)words.at, cursor_left(&words));
        // A server that sets its process title leaves one long word, followed by padding.
        bool is_title = !command.count && strchr(word, ' ');
        AUTO_FREE char *quoted = is_title ? must_strdup(word) : text_shell_word(word);
        cursor_take(&words, MINIMUM(strlen(word) + 1, cursor_left(&words)));
        size_t length = strlen(quoted);
        while (length && quoted[length - 1] == ' ')
            length--;
        put_bytes(&command, " ", *word && command.count);
        put_bytes(&command, quoted, *word ? length : 0);
    }
    put_bytes(&command, "", 1);
    return (char *)command.items;
}

static void read_image(struct trace_facts *facts, struct cursor *record)
{
    uint64_t time_us = cursor_varint(record), wall_us = cursor_varint(record);
    bool is_first = !facts->start_wall_us;
    if (is_first)
        facts->start_wall_us = wall_us - time_us;
    facts->pid = cursor_varint(record);
    facts->attached = cursor_varint(record);
    free(facts->command);
    facts->command = command_line(cursor_counted(record));
    facts->sample_interval = cursor_left(record) ? cursor_varint(record) : 0;
    uint64_t beginning = cursor_left(record) ? cursor_varint(record) : BEGINNING_NEW;
    facts->was_forked |= is_first && beginning == BEGINNING_FORKED;
    facts->was_running |= is_first && beginning == BEGINNING_RUNNING;
}

static void read_module(struct profile *profile, struct cursor *record)
{
    uint32_t path = read_text(profile, record);
    vector_push(&profile->modules, (struct profile_module){path, build_id_from(cursor_counted(record))});
}

static void read_frames(const struct input *input, struct profile *profile, struct cursor *record)
{
    struct table_reader table = table_read(record);
    for (uint64_t row[FRAME_COLUMNS]; table_next_row(&table, row, FRAME_COLUMNS);) {
        if (row[FRAME_MODULE] >= profile->modules.count - input->first_module + PREDEFINED_MODULES ||
            row[FRAME_KIND] >= FRAME_KINDS || profile->frames.count >= TRACE_MAX_ITEMS)
            cursor_fail(record);
        else
            vector_push(&profile->frames,
                        (struct frame){merged_id(row[FRAME_MODULE], PREDEFINED_MODULES, input->first_module),
                                       .kind = row[FRAME_KIND],
                                       .offset = table_undelta(&table, FRAME_OFFSET, row)});
        profile->has_scripts |= row[FRAME_KIND] == FRAME_SCRIPT;
    }
}

static bool has_frame(const struct input *input, const struct profile *profile, uint64_t id)
{
    return id < profile->frames.count - input->first_frame + PREDEFINED_FRAMES;
}

text_list input_read_texts(struct profile *profile, struct cursor *record)
{
    text_list texts = {0};
    vector_push(&texts, 0);
    for (uint64_t count = cursor_varint(record); count && !record->failed; count--)
        vector_push(&texts, read_text(profile, record));
    return texts;
}

static void read_symbols(const struct input *input, struct profile *profile, struct cursor *record)
{
    AUTO_FREE text_list texts = input_read_texts(profile, record);
    struct table_reader table = table_read(record);
    for (uint64_t row[SYMBOL_COLUMNS]; table_next_row(&table, row, SYMBOL_COLUMNS);) {
        uint64_t frame = table_undelta(&table, SYMBOL_FRAME, row);
        if (frame < PREDEFINED_FRAMES || !has_frame(input, profile, frame) ||
            row[SYMBOL_FUNCTION] >= texts.count || row[SYMBOL_FILE] >= texts.count ||
            profile->frame_locations.count >= TRACE_MAX_ITEMS)
            cursor_fail(record);
        else
            profile_add_location(
                profile, &profile->frames.items[merged_id(frame, PREDEFINED_FRAMES, input->first_frame)],
                (struct location){texts.items[row[SYMBOL_FUNCTION]], texts.items[row[SYMBOL_FILE]],
                                  (uint32_t)row[SYMBOL_LINE]});
    }
}

static void read_stacks(struct input *input, struct profile *profile, struct cursor *record)
{
    struct table_reader table = table_read(record);
    for (uint64_t row[STACK_COLUMNS]; table_next_row(&table, row, STACK_COLUMNS);) {
        if (!row[STACK_PARENT] || row[STACK_PARENT] > input->stack_count ||
            !has_frame(input, profile, row[STACK_FRAME]) || profile->stacks.count >= TRACE_MAX_ITEMS) {
            cursor_fail(record);
            return;
        }
        struct stack stack = {
            merged_id(input->stack_count++ - row[STACK_PARENT], PREDEFINED_STACKS, input->first_stack),
            merged_id(row[STACK_FRAME], PREDEFINED_FRAMES, input->first_frame)};
        bool is_folded = profile->frames.items[stack.frame].kind == FRAME_INTERPRETER &&
                         !input->keeps_interpreter_frames && stack.parent != STACK_EMPTY;
        vector_push(&profile->stacks, is_folded ? profile->stacks.items[stack.parent] : stack);
    }
}

static void read_source(struct input *input, struct profile *profile, struct cursor *record)
{
    uint64_t id = cursor_varint(record);
    uint32_t name = read_text(profile, record);
    if (id >= MAX_SOURCES || !name)
        return;
    input->source_names[id] = name;
    if (!profile_find_source(profile, name))
        vector_push(&profile->sources, (struct profile_source){name, source_is_from_kernel(id)});
}

static void read_mark_or_note(struct input *input, struct profile *profile, uint64_t type,
                              struct cursor *record)
{
    uint64_t time_us = cursor_varint(record);
    uint32_t text = read_text(profile, record);
    if (type == RECORD_MARK)
        vector_push(&input->marks, (struct mark){time_us, text});
    else
        vector_push(&input->facts->notes, text);
}

static void read_gap(struct trace_facts *facts, struct cursor *record)
{
    struct trace_gap gap = {cursor_varint(record)};
    gap.end_us = cursor_varint(record);
    gap.dropped_events = cursor_varint(record);
    gap.untracked_blocks = cursor_varint(record);
    if (record->failed || gap.start_us > gap.end_us || gap.end_us > TRACE_LATEST_US)
        cursor_fail(record);
    else
        vector_push(&facts->gaps, gap);
}

static void read_missed(struct trace_facts *facts, struct cursor *record)
{
    uint64_t kind = cursor_varint(record), count = cursor_varint(record);
    if (kind < MISSED_KINDS)
        facts->missed[kind] = count;
}

static void read_thread(struct input *input, struct profile *profile, struct cursor *record)
{
    struct thread_name thread = {(uint32_t)cursor_varint(record)};
    thread.tid = cursor_varint(record);
    thread.name = read_text(profile, record);
    vector_push(&input->thread_names, thread);
}

uint32_t input_extend_stack(struct profile *profile, struct id_map *known, uint32_t parent, uint32_t name)
{
    uint32_t frame = id_map_intern(known, (uint64_t)ID_NONE << 32 | name, (uint32_t)profile->frames.count);
    if (frame == profile->frames.count) {
        vector_push(&profile->frames, (struct frame){.kind = FRAME_GROUP});
        profile_add_location(profile, vector_last(&profile->frames), (struct location){name});
    }
    uint32_t stack = id_map_intern(known, (uint64_t)parent << 32 | name, (uint32_t)profile->stacks.count);
    if (stack == profile->stacks.count)
        vector_push(&profile->stacks, (struct stack){parent, frame});
    return stack;
}

// Each group becomes a bucket, with a stack that lets every format and filter work on it.
static void read_groups(struct input *input, struct profile *profile, struct cursor *record)
{
    AUTO_FREE text_list types = input_read_texts(profile, record);
    struct id_map known = {0};
    struct table_reader table = table_read(record);
    for (uint64_t row[GROUP_COLUMNS]; table_next_row(&table, row, GROUP_COLUMNS);) {
        if (row[GROUP_REACHABILITY] > REACH_LOST_INDIRECTLY || row[GROUP_TYPE] >= types.count ||
            size_class_of(row[GROUP_SIZE]) > 63 ||
            MAXIMUM(profile->stacks.count, input->buckets.count) >= TRACE_MAX_ITEMS) {
            cursor_fail(record);
            break;
        }
        struct snapshot_group group = {(uint32_t)input->buckets.count, row[GROUP_REACHABILITY],
                                       types.items[row[GROUP_TYPE]], .size = row[GROUP_SIZE]};
        struct group_frames frames;
        group_frames_init(&frames, group.reachability, profile_text(profile, group.type), group.size);
        uint32_t stack = STACK_EMPTY, first_new = (uint32_t)profile->stacks.count;
        for (size_t i = 0; i < frames.count; i++)
            stack = input_extend_stack(profile, &known, stack, profile_add_text(profile, frames.names[i]));
        group.size_name = profile_add_text(profile, frames.size);
        vector_push(&input->buckets, (struct bucket){stack, .owner = ID_NONE, .owner_in_all = ID_NONE,
                                                     .size_class = (uint8_t)size_class_of(group.size)});
        struct held_sum sum = {row[GROUP_COUNT] * group.size, row[GROUP_COUNT]};
        vector_push(&input->holdings,
                    (struct holding){group.bucket, group.bucket, group.reachability, 1, sum, sum});
        // Blocks that are lost in a cycle and those lost indirectly are shown as one group, and so are those
        // of different holders.
        if (stack >= first_new || input->is_by_holder)
            vector_push(&input->groups, group);
    }
    id_map_deinit(&known);
}

// Format version 1 had no record of groups. It spelled each group out in the names of its bucket's frames.
static void convert_version_1_group(struct input *input, const struct profile *profile)
{
    uint32_t names[4], count = 0; // innermost first: size, type, perhaps "unreferenced", and reachability
    for (uint32_t stack = vector_last(&input->buckets)->stack; stack >= PREDEFINED_STACKS;
         stack = profile->stacks.items[stack].parent) {
        const struct frame *frame = &profile->frames.items[profile->stacks.items[stack].frame];
        if (count == LENGTH(names) || frame->kind != FRAME_GROUP || !frame->location_count)
            return;
        names[count++] = profile->locations.items[*profile_frame_locations(profile, frame)].function;
    }
    if (count < 3)
        return;
    const char *first = profile_text(profile, names[count - 1]);
    enum reachability reachability = count == LENGTH(names)             ? REACH_UNREFERENCED
                                     : text_equal(first, "anchored")    ? REACH_ANCHORED
                                     : text_equal(first, "stack only")  ? REACH_STACK_ONLY
                                     : text_equal(first, "unreachable") ? REACH_LOST_INDIRECTLY
                                                                        : REACH_UNDECIDED;
    uint32_t type = text_equal(profile_text(profile, names[1]), GROUP_UNTYPED) ? 0 : names[1];
    vector_push(&input->groups,
                (struct snapshot_group){(uint32_t)input->buckets.count - 1, reachability, type, names[0],
                                        strtoull(profile_text(profile, names[0]), NULL, 10)});
}

static void read_buckets(struct input *input, const struct profile *profile, struct cursor *record)
{
    struct table_reader table = table_read(record);
    for (uint64_t row[BUCKET_COLUMNS]; table_next_row(&table, row, BUCKET_COLUMNS);) {
        uint64_t stack = table_undelta(&table, BUCKET_STACK, row);
        if (stack >= input->stack_count || row[BUCKET_SIZE_CLASS] > 63 || row[BUCKET_SOURCE] >= MAX_SOURCES ||
            row[BUCKET_SOURCE] == SOURCE_ALL || !has_frame(input, profile, row[BUCKET_GROUP]) ||
            input->buckets.count >= TRACE_MAX_ITEMS) {
            cursor_fail(record);
            return;
        }
        vector_push(&input->buckets,
                    (struct bucket){merged_id(stack, PREDEFINED_STACKS, input->first_stack),
                                    (uint32_t)row[BUCKET_THREAD],
                                    merged_id(row[BUCKET_GROUP], PREDEFINED_FRAMES, input->first_frame),
                                    ID_NONE, (uint8_t)row[BUCKET_SIZE_CLASS], (uint8_t)row[BUCKET_SOURCE],
                                    row[BUCKET_IS_REALLOC], ID_NONE});
        if (input->facts->snapshot.count)
            convert_version_1_group(input, profile);
    }
}

static void read_lost_holders(struct input *input, struct profile *profile, struct cursor *record)
{
    const uint8_t *start = record->at;
    table_read(record);
    table_read(record);
    input->lost_holders.count = 0;
    put_bytes(&input->lost_holders, start, record->failed ? 0 : (size_t)(record->at - start));
    if (!cursor_left(record))
        return;
    AUTO_FREE text_list names = input_read_texts(profile, record);
    struct table_reader table = table_read(record);
    for (uint64_t row[CALLEE_COLUMNS]; table_next_row(&table, row, CALLEE_COLUMNS);) {
        if (!has_frame(input, profile, row[CALLEE_FRAME]) || row[CALLEE_NAMES] >= names.count)
            cursor_fail(record);
        else
            profile->frames.items[merged_id(row[CALLEE_FRAME], PREDEFINED_FRAMES, input->first_frame)]
                .callee = names.items[row[CALLEE_NAMES]];
    }
    input->knows_callees = true;
}

static void note_chunk(struct input *input, struct cursor *record)
{
    uint64_t end_us = cursor_varint(record);
    if (record->failed || end_us < input->facts->duration_us || end_us > TRACE_LATEST_US) {
        cursor_fail(record);
        return;
    }
    input->facts->duration_us = end_us;
    input->chunk_count++;
}

void input_read_record(struct input *input, struct profile *profile, uint64_t type, struct cursor *record)
{
    switch (type) {
    case RECORD_HEADER: // two traces were joined with cat
        cursor_fail(record);
        break;
    case RECORD_IMAGE:
        read_image(input->facts, record);
        break;
    case RECORD_OVERVIEW:
        overview_read(&input->facts->overview, record);
        break;
    case RECORD_SOURCE:
        read_source(input, profile, record);
        break;
    case RECORD_MARK:
    case RECORD_NOTE:
        read_mark_or_note(input, profile, type, record);
        break;
    case RECORD_GAP:
        read_gap(input->facts, record);
        break;
    case RECORD_MISSED:
        read_missed(input->facts, record);
        break;
    case RECORD_SNAPSHOT:
        input->facts->snapshot.count = 0;
        put_bytes(&input->facts->snapshot, record->at, cursor_left(record));
        break;
    case RECORD_SNAPSHOT_GROUPS:
        read_groups(input, profile, record);
        break;
    case RECORD_LOST_HOLDERS:
        read_lost_holders(input, profile, record);
        break;
    case RECORD_HOLDERS:
        input->holder_record.count = 0;
        put_bytes(&input->holder_record, record->at, cursor_left(record));
        break;
    case RECORD_MODULE:
        read_module(profile, record);
        break;
    case RECORD_FRAMES:
        read_frames(input, profile, record);
        break;
    case RECORD_SYMBOLS:
        read_symbols(input, profile, record);
        break;
    case RECORD_STACKS:
        read_stacks(input, profile, record);
        break;
    case RECORD_THREAD:
        read_thread(input, profile, record);
        break;
    case RECORD_BUCKETS:
        read_buckets(input, profile, record);
        break;
    case RECORD_CHUNK:
        note_chunk(input, record);
        break;
    case RECORD_END:
        input->facts->end_reason = cursor_varint(record);
        input->facts->end_detail = cursor_varint(record);
        input->facts->has_end = !record->failed;
        break;
    default:
        break;
    }
}
