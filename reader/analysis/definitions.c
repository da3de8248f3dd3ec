// Takes a trace's records into the profile: all but the chunks' contents.
#include "reader/analysis/input.h"
#include "reader/trace/table_reader.h"
#include "share/util/text.h"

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
    put_bytes(&command, "", 1);
    return (char *)command.items;
}

static void read_image(struct trace_facts *facts, struct cursor *record)
{
    uint64_t time_us = cursor_varint(record), wall_us = cursor_varint(record);
    if (!facts->start_wall_us)
        facts->start_wall_us = wall_us - time_us;
    facts->pid = cursor_varint(record);
    facts->attached = cursor_varint(record);
    free(facts->command);
    facts->command = command_line(cursor_counted(record));
    facts->sample_interval = cursor_left(record) ? cursor_varint(record) : 0;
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

static void read_symbols(const struct input *input, struct profile *profile, struct cursor *record)
{
    VECTOR(uint32_t) texts = {0};
    vector_push(&texts, 0);
    for (uint64_t count = cursor_varint(record); count && !record->failed; count--)
        vector_push(&texts, read_text(profile, record));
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
    vector_deinit(&texts);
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
        vector_push(&profile->sources,
                    (struct profile_source){name, id > SOURCE_HEAP && id < TRACKABLE_SOURCES});
}

static void read_remark(struct input *input, struct profile *profile, uint64_t type, struct cursor *record)
{
    uint64_t time_us = cursor_varint(record);
    uint32_t text = read_text(profile, record);
    if (type == RECORD_MARK)
        vector_push(&input->marks, (struct mark){time_us, text});
    else
        vector_push(&input->facts->notes, text);
}

static void read_thread(struct input *input, struct profile *profile, struct cursor *record)
{
    struct thread_name thread = {(uint32_t)cursor_varint(record)};
    thread.tid = cursor_varint(record);
    thread.name = read_text(profile, record);
    vector_push(&input->thread_names, thread);
}

static void read_origins(struct input *input, const struct profile *profile, struct cursor *record)
{
    struct table_reader table = table_read(record);
    for (uint64_t row[ORIGIN_COLUMNS]; table_next_row(&table, row, ORIGIN_COLUMNS);) {
        uint64_t stack = table_undelta(&table, ORIGIN_STACK, row);
        if (stack >= input->stack_count || row[ORIGIN_SIZE_CLASS] > 63 || row[ORIGIN_SOURCE] >= MAX_SOURCES ||
            !has_frame(input, profile, row[ORIGIN_GROUP]) || input->origins.count >= TRACE_MAX_ITEMS)
            cursor_fail(record);
        else
            vector_push(&input->origins,
                        (struct origin){merged_id(stack, PREDEFINED_STACKS, input->first_stack),
                                        (uint32_t)row[ORIGIN_THREAD],
                                        merged_id(row[ORIGIN_GROUP], PREDEFINED_FRAMES, input->first_frame),
                                        ID_NONE, (uint8_t)row[ORIGIN_SIZE_CLASS], (uint8_t)row[ORIGIN_SOURCE],
                                        row[ORIGIN_IS_REALLOC]});
    }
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
    case RECORD_SOURCE:
        read_source(input, profile, record);
        break;
    case RECORD_MARK:
    case RECORD_NOTE:
        read_remark(input, profile, type, record);
        break;
    case RECORD_SNAPSHOT:
        input->facts->snapshot.count = 0;
        put_bytes(&input->facts->snapshot, record->at, cursor_left(record));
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
    case RECORD_ORIGINS:
        read_origins(input, profile, record);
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
