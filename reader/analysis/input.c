// The first pass over a trace, which takes in its definitions.
#include "reader/analysis/route.h"

void input_begin(struct input *input, const struct profile *profile)
{
    input->first_module = (uint32_t)profile->modules.count;
    input->first_frame = (uint32_t)profile->frames.count;
    input->first_stack = (uint32_t)profile->stacks.count;
    input->stack_count = PREDEFINED_STACKS;
}

void input_deinit(struct input *input)
{
    vector_deinit(&input->origins);
    vector_deinit(&input->thread_names);
    vector_deinit(&input->marks);
    vector_deinit(&input->leaves);
}

// Takes the definitions from the index as far as that reaches, and leaves the file there.
static void read_indexed(struct input *input, struct profile *profile, struct file_reader *file,
                         uint64_t budget)
{
    input->leaves = index_find(file);
    // Read in order, a trace shows all its damage.
    if (!route_is_costly(input, &(struct window){0}, budget)) {
        vector_deinit(&input->leaves);
        return;
    }
    vector_for_each(leaf, &input->leaves) {
        struct cursor records;
        input->has_false_index |=
            !index_read_part(file, leaf->definitions_place, RECORD_DEFINITIONS, &records);
        while (!input->has_false_index && cursor_left(&records)) {
            uint64_t type = cursor_varint(&records);
            struct cursor record = cursor_counted(&records);
            input_read_record(input, profile, type, &record);
            input->has_false_index = record.failed;
        }
    }
    input->chunk_count = input->leaves.count * LEAF_CHUNKS;
    input->facts->duration_us = vector_last(&input->leaves)->end_us;
    file_reader_seek(file, vector_last(&input->leaves)->end_offset);
}

bool input_read_definitions(struct input *input, bool may_use_index, struct profile *profile,
                            struct progress *progress, struct error *error)
{
    struct file_reader file;
    struct cursor record;
    input_begin(input, profile);
    bool is_trace = file_reader_init(&file, input->source->fd, error);
    if (is_trace && may_use_index)
        read_indexed(input, profile, &file, query_budget(progress->query));
    for (uint64_t type, told = 0; is_trace && file_reader_next(&file, &type, &record); told = file.offset) {
        input_read_record(input, profile, type, &record);
        progress_advance(progress, file.offset - told);
        if (record.failed)
            file.state = FILE_DAMAGED;
    }
    // It may be the index that has led astray.
    input->has_false_index |= input->leaves.count && file.state == FILE_DAMAGED;
    input->facts->file_state = file.state;
    input->facts->sound_bytes = file.frame_offset;
    file_reader_deinit(&file);
    return is_trace || fail(error, "cannot read %s: %s", input->source->name, error->text);
}
