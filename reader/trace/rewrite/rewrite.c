#include "reader/trace/rewrite/rewrite.h"

#include "reader/trace/rewrite/fold_head.h"
#include "reader/trace/writer/records.h"

enum { FRAME_BYTES = 64 << 10, MOST_UNINDEXED_BYTES = 4 << 20 };

void rewrite_add_input(struct rewrite *rewrite, int fd)
{
    vector_push(&rewrite->inputs, (struct rewrite_input){fd});
    old_trace_init(&vector_last(&rewrite->inputs)->old);
}

void rewrite_forget_inputs(struct rewrite *rewrite)
{
    vector_for_each(input, &rewrite->inputs) {
        trace_scan_deinit(&input->scan);
        old_trace_deinit(&input->old);
        file_reader_deinit(&input->file);
    }
    vector_deinit(&rewrite->inputs);
}

void rewrite_deinit(struct rewrite *rewrite)
{
    rewrite_forget_inputs(rewrite);
    id_map_deinit(&rewrite->notes);
    if (!rewrite->has_begun)
        return;
    rewriter_deinit(&rewrite->rewriter);
    file_writer_deinit(&rewrite->file);
}

// A chunk ends at each of the latest marks and images, so that a window from one stays exact. So it does
// before the holders, whose times are those of chunks.
static void choose_annotations(struct rewrite_input *input, unsigned coarseness)
{
    uint64_t most = 4 * steps_in_age(coarseness), marks = 0, images = 0, gaps = 0;
    for (size_t i = input->scan.annotations.count; i--;) {
        const struct scanned_annotation *annotation = &input->scan.annotations.items[i];
        uint64_t type = annotation->type;
        bool ends_step = (type == RECORD_MARK && marks++ < most) ||
                         (type == RECORD_IMAGE && images++ < most) || type == RECORD_LOST_HOLDERS ||
                         type == RECORD_HOLDERS;
        gaps += type == RECORD_GAP;
        if (ends_step && annotation->chunks_before)
            input->scan.ends.items[annotation->chunks_before - 1].ends_step = true;
    }
    input->filter = (struct annotation_filter){images - MINIMUM(images, most + 1),
                                               marks - MINIMUM(marks, most), gaps - MINIMUM(gaps, most)};
}

static int compare_ends(const void *first, const void *second)
{
    const struct chunk_end *a = first, *b = second;
    return COMPARE(a->wall_us, b->wall_us) ?: COMPARE(a->input, b->input);
}

// Returns the ends of all the inputs' chunks in order, each with the memory of all processes.
static chunk_ends merge_ends(struct rewrite *rewrite)
{
    chunk_ends ends = {0};
    vector_for_each(input, &rewrite->inputs) {
        uint64_t bytes = 0;
        vector_for_each(end, &input->scan.ends) {
            uint64_t next = rewrite->is_fold && end == vector_last(&input->scan.ends) ? 0 : end->bytes;
            vector_push(&ends, (struct chunk_end){end->wall_us, next - bytes,
                                                  (uint32_t)(input - rewrite->inputs.items), end->ends_step});
            bytes = next;
        }
    }
    if (rewrite->inputs.count > 1)
        vector_sort(&ends, compare_ends);
    for (size_t i = 1; i < ends.count; i++)
        ends.items[i].bytes += ends.items[i - 1].bytes;
    return ends;
}

// A step is measured from its first chunk's end, since a fold has times without any process.
static void describe_steps(struct overview *overview, const chunk_ends *ends)
{
    for (size_t i = 1, last = 0; i < ends->count; i++) {
        if (!ends->items[i].ends_step)
            continue;
        if (i - last > 1) {
            overview->coarse_until_us =
                MAXIMUM(overview->coarse_until_us, ends->items[i].wall_us - overview->start_wall_us);
            overview->longest_step_us =
                MAXIMUM(overview->longest_step_us, ends->items[i].wall_us - ends->items[last + 1].wall_us);
        }
        last = i;
    }
}

// One image stands for all the processes. It is sampled if any of them was.
static void put_fold_image(struct rewrite *rewrite, const struct trace_scan *newest, uint64_t start_wall_us)
{
    struct image_record image = {0,
                                 start_wall_us,
                                 0,
                                 newest->was_attached,
                                 (const char *)newest->command.items,
                                 newest->command.count};
    vector_for_each(input, &rewrite->inputs)
        image.sample_interval = MAXIMUM(image.sample_interval, input->scan.sample_interval);
    put_image_record(&rewrite->rewriter.records, &image);
}

static void put_head(struct rewrite *rewrite, const chunk_ends *ends)
{
    const struct rewrite_input *newest = rewrite->inputs.items;
    AUTO(overview) overview = {.start_wall_us = UINT64_MAX, .coarseness = rewrite->coarseness};
    vector_for_each(input, &rewrite->inputs) {
        overview.start_wall_us = MINIMUM(overview.start_wall_us, input->scan.overview.start_wall_us);
        newest = input->scan.process.to_wall_us > newest->scan.process.to_wall_us ? input : newest;
    }
    vector_for_each(input, &rewrite->inputs) {
        const struct overview *old = &input->scan.overview;
        input->old.offset_us = old->start_wall_us - overview.start_wall_us;
        if (old->coarse_until_us)
            overview.coarse_until_us =
                MAXIMUM(overview.coarse_until_us, input->old.offset_us + old->coarse_until_us);
        overview.longest_step_us = MAXIMUM(overview.longest_step_us, old->longest_step_us);
        if (rewrite->is_fold)
            fold_add_processes(&overview, &input->scan);
    }
    overview.service = must_strdup(newest->scan.overview.service);
    overview.end_wall_us = rewrite->is_live ? 0 : newest->scan.process.to_wall_us;
    describe_steps(&overview, ends);
    if (rewrite->is_fold) {
        fold_limit_processes(&overview, rewrite->most_processes);
        vector_for_each(range, &rewrite->replaced->serials)
            vector_push(&overview.serials, *range);
    } else {
        overview.start_ticks = newest->scan.overview.start_ticks;
        overview.age_us = newest->scan.overview.age_us;
    }
    overview_put_record(&rewrite->rewriter.records, &overview);
    if (rewrite->is_fold)
        put_fold_image(rewrite, &newest->scan, overview.start_wall_us);
    // The overview has a frame of its own, so that a listing reads no more.
    rewriter_flush(&rewrite->rewriter);
}

struct ranked_bucket {
    struct bucket_weight weight; // of its stack
    uint32_t input, stack, bucket;
};

static int compare_ranks(const void *first, const void *second)
{
    const struct ranked_bucket *a = first, *b = second;
    return COMPARE(b->weight.live_bytes, a->weight.live_bytes)
               ?: COMPARE(b->weight.most_bytes, a->weight.most_bytes)
                      ?: COMPARE(a->input, b->input) ?: COMPARE(a->stack, b->stack);
}

// Defines the buckets until there is no more room, beginning with the stacks that still hold most.
static void drop_smallest_stacks(struct rewrite *rewrite)
{
    AUTO_FREE VECTOR(struct ranked_bucket) ranks = {0};
    uint64_t weight = 0;
    vector_for_each(input, &rewrite->inputs) {
        const struct definitions *old = &input->old.definitions;
        const struct bucket_weight *weights = input->scan.weights.items;
        AUTO_FREE struct bucket_weight *of_stack = must_calloc(old->stacks.count, sizeof *of_stack);
        for (size_t i = 0; i < input->scan.weights.count; i++) {
            of_stack[old->buckets.items[i].stack].live_bytes += weights[i].live_bytes;
            of_stack[old->buckets.items[i].stack].most_bytes += weights[i].most_bytes;
        }
        for (uint32_t i = 0; i < input->scan.weights.count; i++) {
            uint32_t stack = old->buckets.items[i].stack;
            vector_push(&ranks, (struct ranked_bucket){of_stack[stack],
                                                       (uint32_t)(input - rewrite->inputs.items), stack, i});
        }
        weight = MAXIMUM(weight, definitions_weight(old));
    }
    vector_sort(&ranks, compare_ranks);
    rewrite->rewriter.most_weight = MAXIMUM(weight - weight / 4, LEAST_DEFINITIONS_WEIGHT);
    vector_for_each(rank, &ranks) {
        struct old_trace *old = &rewrite->inputs.items[rank->input].old;
        rewriter_bucket(&rewrite->rewriter, old, &old->definitions.buckets.items[rank->bucket]);
    }
}

static bool check_output(struct rewrite *rewrite, struct error *error)
{
    error->code = file_writer_failure(&rewrite->file);
    if (rewrite->is_cancelled && *rewrite->is_cancelled)
        return fail(error, "the recording has ended");
    return !error->code || fail(error, "%s", strerror(error->code));
}

static bool write_if_due(struct rewrite *rewrite, struct error *error)
{
    if (rewrite->rewriter.records.count >= FRAME_BYTES)
        rewriter_flush(&rewrite->rewriter);
    if (rewrite->file.indexer.queue.bytes > MOST_UNINDEXED_BYTES)
        file_writer_drain(&rewrite->file);
    return check_output(rewrite, error);
}

static bool drain(struct rewrite *rewrite, struct error *error)
{
    rewriter_flush(&rewrite->rewriter);
    file_writer_drain(&rewrite->file);
    return check_output(rewrite, error);
}

// Takes the records of the first pass, up to and with the next chunk if there is one.
static bool take_chunk(struct rewrite *rewrite, struct rewrite_input *input, struct error *error)
{
    struct cursor record;
    for (uint64_t type = 0; type != RECORD_CHUNK && input->records_read < input->scan.record_count;
         input->records_read++) {
        if (!file_reader_next(&input->file, &type, &record))
            return fail(error, "it has changed");
        if (type == RECORD_CHUNK)
            rewriter_add_chunk(&rewrite->rewriter, &input->old, &record);
        else if (!record_is_definition(type))
            annotations_copy(&rewrite->rewriter, &input->old, &input->filter, &rewrite->notes, type, &record);
        if (record.failed)
            return fail(error, "it is damaged");
    }
    return true;
}

static bool take_chunks(struct rewrite *rewrite, const chunk_ends *ends, struct error *error)
{
    vector_for_each(end, ends) {
        struct rewrite_input *input = &rewrite->inputs.items[end->input];
        if (!take_chunk(rewrite, input, error))
            return false;
        if (rewrite->is_fold && input->old.new_chunks.count == input->scan.ends.count)
            rewriter_end_process(&rewrite->rewriter, &input->old);
        if (end->ends_step)
            rewriter_end_chunk(&rewrite->rewriter);
        if (!write_if_due(rewrite, error))
            return false;
    }
    vector_for_each(input, &rewrite->inputs) {
        if (input->scan.is_damaged)
            put_annotation_record(&rewrite->rewriter.records, RECORD_NOTE, 0,
                                  "the end of a trace was damaged, as by a power cut, and is missing");
        if (!take_chunk(rewrite, input, error))
            return false;
    }
    return true;
}

static void put_fold_end(struct rewrite *rewrite)
{
    for (uint32_t kind = 0; kind < MISSED_KINDS; kind++) {
        uint64_t count = 0;
        vector_for_each(input, &rewrite->inputs)
            count += input->scan.missed[kind];
        if (count)
            put_missed_record(&rewrite->rewriter.records, kind, (uint32_t)MINIMUM(count, UINT32_MAX));
    }
    put_end_record(&rewrite->rewriter.records, END_EXITED, 0);
}

static bool scan_inputs(struct rewrite *rewrite, struct error *error)
{
    vector_for_each(input, &rewrite->inputs) {
        uint64_t type;
        struct cursor overview;
        if (!trace_scan_init(&input->scan, input->fd, &input->old.definitions, rewrite->drops_stacks,
                             error) ||
            !file_reader_init(&input->file, input->fd, error))
            return false;
        file_reader_next(&input->file, &type, &overview);
        choose_annotations(input, rewrite->coarseness);
    }
    return true;
}

bool rewrite_run(struct rewrite *rewrite, int output, struct error *error)
{
    if (!scan_inputs(rewrite, error))
        return false;
    AUTO_FREE chunk_ends ends = merge_ends(rewrite);
    uint64_t end_us = ends.count && !rewrite->is_live ? vector_last(&ends)->wall_us : UINT64_MAX;
    time_steps_choose(
        &ends,
        &(struct time_rule){rewrite->coarseness, rewrite->now_wall_us - MINIMUM(rewrite->now_wall_us, end_us),
                            !rewrite->is_fold && process_ended_badly(&rewrite->inputs.items->scan.process),
                            rewrite->is_fold});
    rewrite->has_begun = true;
    file_writer_init_direct(&rewrite->file, output, rewrite->is_fold ? FOLDED_VERSION : RECORDING_VERSION);
    rewriter_init(&rewrite->rewriter, &rewrite->file, rewrite->is_fold);
    put_head(rewrite, &ends);
    vector_for_each(input, &rewrite->inputs) {
        // Threads are named when they are first needed, so that those without blocks are left out.
        vector_deinit(&input->old.definitions.named_threads);
        rewriter_take_definitions(&rewrite->rewriter, &input->old);
    }
    if (rewrite->drops_stacks)
        drop_smallest_stacks(rewrite);
    if (!take_chunks(rewrite, &ends, error))
        return false;
    if (rewrite->is_fold)
        put_fold_end(rewrite);
    return drain(rewrite, error);
}

void rewrite_pass_on(struct rewrite *rewrite, struct old_trace *old, uint64_t type, struct cursor *record)
{
    if (type == RECORD_CHUNK) {
        rewriter_add_chunk(&rewrite->rewriter, old, record);
        rewriter_end_chunk(&rewrite->rewriter);
    } else if (record_is_definition(type)) {
        definitions_read(&old->definitions, type, record);
        rewriter_take_definitions(&rewrite->rewriter, old);
    } else {
        annotations_copy(&rewrite->rewriter, old, &(struct annotation_filter){0}, &rewrite->notes, type,
                         record);
    }
}

bool rewrite_catch_up(struct rewrite *rewrite, struct error *error)
{
    struct rewrite_input *input = rewrite->inputs.items;
    struct cursor record;
    file_reader_resume(&input->file);
    for (uint64_t type; file_reader_next(&input->file, &type, &record);) {
        rewrite_pass_on(rewrite, &input->old, type, &record);
        if (record.failed)
            return fail(error, "it is damaged");
        if (!write_if_due(rewrite, error))
            return false;
    }
    return input->file.state == FILE_DAMAGED ? fail(error, "it is damaged") : drain(rewrite, error);
}
