#include "reader/trace/rewrite/live_trace.h"

#include "reader/trace/rewrite/new_file.h"
#include "share/util/units.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>

enum {
    // A unit of the definitions' weight takes about this much of a file, and often far less.
    BYTES_OF_WEIGHT = 4,
    MOST_QUEUED_BYTES = 64 << 20,
    JOB_JOINS_CHUNKS = 1,
    LAST_WAIT_FOR_ROOM_US = 3000000,
    LONGEST_LOCK_WAIT_S = 2,
};

// Unlike the lock that marks the file as being written, this kind names its process.
#define WRITER_LOCK \
    { \
        .l_type = F_WRLCK, .l_start = 1, .l_len = 1 \
    }

pid_t live_trace_writer(int fd)
{
    struct flock lock = WRITER_LOCK;
    lock.l_type = F_RDLCK;
    return fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? MAXIMUM(lock.l_pid, 0) : 0;
}

static bool mark_as_ours(int fd)
{
    return folder_mark_as_written(fd) && fcntl(fd, F_SETLK, &(struct flock)WRITER_LOCK) == 0;
}

static void adopt(struct live_trace *trace, struct rewrite *rewrite, uint64_t most_weight)
{
    trace->current = rewrite;
    trace->fd = rewrite->rewriter.file->appender.fd;
    rewrite->rewriter.is_live = true;
    rewrite->rewriter.most_weight = most_weight;
    rewrite->rewriter.file->appender.waits_for_room_until_us = UINT64_MAX;
}

static void join_chunks(struct live_trace *trace)
{
    struct old_trace *recording = &trace->recording;
    size_t count = recording->new_chunks.count, kept = 0;
    AUTO_FREE uint32_t *kept_before = must_calloc(count + 1, sizeof *kept_before);
    for (size_t i = 0; i < count; i++) {
        if (i >= trace->is_joined.count || !trace->is_joined.items[i])
            recording->new_chunks.items[kept++] = recording->new_chunks.items[i];
        kept_before[i + 1] = (uint32_t)kept;
    }
    recording->new_chunks.count = kept;
    vector_for_each(bucket, &recording->definitions.buckets) {
        if (bucket->folded_chunks != ALL_CHUNKS)
            bucket->folded_chunks = kept_before[bucket->folded_chunks];
    }
    vector_deinit(&trace->is_joined);
    trace->state = LIVE_IDLE;
}

// A burst of new stacks must not pass the bound before the store can act, so a trace takes only as many as
// are likely to fit into its share. Once the store has had to make it as coarse as can be, its limit stays.
static void allow_more_stacks(const struct live_trace *trace)
{
    struct rewriter *rewriter = &trace->current->rewriter;
    pthread_mutex_lock(&rewriter->file->appender.lock);
    uint64_t room = trace->most_bytes - MINIMUM(trace->most_bytes, rewriter->file->appender.size);
    pthread_mutex_unlock(&rewriter->file->appender.lock);
    uint64_t weight =
        MINIMUM(renumbering_weight(&rewriter->ids) + room / BYTES_OF_WEIGHT, TRACE_MAX_ITEMS / 4);
    if (room && trace->current->coarseness < COARSEST)
        rewriter->most_weight = MAXIMUM(rewriter->most_weight, weight);
}

// Runs on the front's thread.
static int write_job(void *context, const struct job *job)
{
    struct live_trace *trace = context;
    struct cursor records = cursor_over(job->bytes.items, job->bytes.count);
    pthread_mutex_lock(&trace->lock);
    if (job->number == JOB_JOINS_CHUNKS)
        join_chunks(trace);
    allow_more_stacks(trace);
    while (cursor_left(&records)) {
        uint64_t type = cursor_varint(&records);
        struct cursor record = cursor_counted(&records);
        // Only the symbol worker's answer to a hostile file can be damaged.
        rewrite_pass_on(trace->current, &trace->recording, type, &record);
    }
    rewriter_flush(&trace->current->rewriter);
    int failure = file_writer_failure(trace->current->rewriter.file);
    pthread_mutex_unlock(&trace->lock);
    return failure;
}

void live_trace_init(struct live_trace *trace, struct file_writer *front, int folder,
                     const struct folder_name *name, uint64_t keep_bytes)
{
    *trace = (struct live_trace){front, folder, *name, keep_bytes / 3, .lock = PTHREAD_MUTEX_INITIALIZER};
    old_trace_init(&trace->recording);
    struct rewrite *first = must_calloc(1, sizeof *first);
    rewriter_init(&first->rewriter, front, false);
    adopt(trace, first, LEAST_DEFINITIONS_WEIGHT);
    mark_as_ours(trace->fd);
    front->most_queued_bytes = MOST_QUEUED_BYTES;
    front->divert = write_job;
    front->divert_context = trace;
}

static void leave_file(struct live_trace *trace, struct rewrite *rewrite)
{
    struct file_writer *file = rewrite->rewriter.file;
    int fd = file->appender.fd;
    file->appender.waits_for_room_until_us = 0;
    if (file == trace->front) {
        file_writer_end_file(file);
        rewriter_deinit(&rewrite->rewriter);
    }
    rewrite_deinit(rewrite);
    free(rewrite);
    close(fd);
}

void live_trace_deinit(struct live_trace *trace)
{
    trace->is_closing = true;
    if (trace->has_thread)
        pthread_join(trace->thread, NULL);
    struct file_writer *file = trace->current->rewriter.file;
    file->appender.waits_for_room_until_us = monotonic_us() + LAST_WAIT_FOR_ROOM_US;
    work_queue_finish(&trace->front->queue);
    file_writer_drain(file);
    leave_file(trace, trace->current);
    old_trace_deinit(&trace->recording);
    vector_deinit(&trace->is_joined);
    close(trace->folder);
}

// Makes the recording's chunks and buckets lead to the new file, of which `old` was the input.
static void redirect(struct live_trace *trace, const struct old_trace *old)
{
    struct old_trace *recording = &trace->recording;
    uint32_t *chunks = recording->new_chunks.items;
    for (size_t i = 0; i < recording->new_chunks.count; i++) {
        chunks[i] = old->new_chunks.items[chunks[i]];
        vector_push(&trace->is_joined, i && chunks[i] == chunks[i - 1]);
    }
    vector_for_each(bucket, &recording->definitions.buckets) {
        if (bucket->id != ID_NONE && old->definitions.buckets.items[bucket->id].folded_chunks)
            bucket->folded_chunks = ALL_CHUNKS;
        // Its frees must still tell on which side their blocks were allocated.
        if (bucket->folded_chunks < trace->is_joined.count)
            trace->is_joined.items[bucket->folded_chunks] = false;
    }
}

// A bucket that has rows in the new file must get its id there now, whether or not there is room for others.
static void renumber_recording(struct live_trace *trace, struct rewriter *rewriter)
{
    struct definitions *definitions = &trace->recording.definitions;
    AUTO_FREE VECTOR(uint32_t) used = {0};
    for (uint32_t i = 0; i < definitions->buckets.count; i++) {
        if (definitions->buckets.items[i].id != ID_NONE &&
            definitions->buckets.items[i].folded_chunks != ALL_CHUNKS)
            vector_push(&used, i);
    }
    definitions_forget_ids(definitions);
    vector_for_each(index, &used) {
        struct old_bucket *bucket = &definitions->buckets.items[*index];
        renumber_bucket(&rewriter->ids, definitions, bucket, bucket->source);
    }
}

// While the disk is full, the front holds the lock. Giving up then frees the new file's room.
static bool replace(struct live_trace *trace, struct rewrite *rewrite, struct new_file *file,
                    struct error *error)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += LONGEST_LOCK_WAIT_S;
    error->code = pthread_mutex_timedlock(&trace->lock, &deadline);
    if (error->code)
        return false;
    struct rewrite *old = trace->current;
    bool is_done = !file_writer_failure(old->rewriter.file) && rewrite_catch_up(rewrite, error) &&
                   new_file_publish(file, &trace->name, trace->fd, error);
    if (is_done) {
        redirect(trace, &rewrite->inputs.items->old);
        renumber_recording(trace, &rewrite->rewriter);
        rewrite_forget_inputs(rewrite);
        file_writer_shrink(&rewrite->file);
        adopt(trace, rewrite, (rewrite->drops_stacks ? rewrite : old)->rewriter.most_weight);
        take_fd(&file->fd);
    }
    pthread_mutex_unlock(&trace->lock);
    if (is_done)
        leave_file(trace, old);
    return is_done;
}

static void *coarsen(void *argument)
{
    struct live_trace *trace = argument;
    struct error error = {""};
    struct new_file file;
    struct rewrite *rewrite = must_calloc(1, sizeof *rewrite);
    *rewrite =
        (struct rewrite){MINIMUM(trace->request, COARSEST), .drops_stacks = trace->request >= DROP_STACKS,
                         .is_live = true, .is_cancelled = &trace->is_closing};
    rewrite_add_input(rewrite, trace->fd);
    bool is_done = new_file_init(&file, trace->folder, trace->fd, &error) && mark_as_ours(file.fd) &&
                   rewrite_run(rewrite, file.fd, &error) && new_file_sync(&file, &error) &&
                   rewrite_catch_up(rewrite, &error) && replace(trace, rewrite, &file, &error);
    if (!is_done) {
        rewrite_deinit(rewrite);
        free(rewrite);
    }
    new_file_deinit(&file);
    malloc_trim(0);
    pid_t requester = trace->requester;
    trace->state = is_done ? LIVE_REWRITTEN : LIVE_IDLE;
    if (requester)
        sigqueue(requester, COARSENING_SIGNAL, (union sigval){is_done ? 0 : trace->is_closing ? ESRCH : error.code ?: EIO});
    return NULL;
}

void live_trace_coarsen(struct live_trace *trace, unsigned request, pid_t requester)
{
    if (trace->has_thread)
        pthread_join(trace->thread, NULL);
    trace->request = request;
    trace->requester = requester;
    trace->state = LIVE_REWRITING;
    trace->has_thread = pthread_create(&trace->thread, NULL, coarsen, trace) == 0;
    if (!trace->has_thread)
        trace->state = LIVE_IDLE;
}

void live_trace_join_chunks(struct live_trace *trace, struct sums *const sums[MAX_SOURCES],
                            uint64_t *chunk_count)
{
    for (unsigned source = 0; source < MAX_SOURCES; source++) {
        if (sums[source])
            sums_join_chunks(sums[source], trace->is_joined.items, trace->is_joined.count, *chunk_count);
    }
    vector_for_each(is_joined, &trace->is_joined)
        *chunk_count -= *is_joined;
    trace->state = LIVE_JOINING;
    work_queue_add(&trace->front->queue, &(buffer){0}, JOB_JOINS_CHUNKS, false);
}
