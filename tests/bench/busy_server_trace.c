// Writes the trace of a made-up busy server, through the reader's own sums, writer and indexer.
// Prints what it did, for long_trace.py to check the reports against.
//
// Four times a second, about 2,000 calls come from 100,000 stacks by Zipf's law, each on one of two threads.
// Their number swings by a quarter either way over a day. Of 100 stacks, 70 take up to 64 blocks and free
// them at once; the others take one, for up to a second (20), five minutes (7) or two hours (3). One stack
// leaks.
#include "reader/record/events/metrics.h"
#include "reader/record/events/threads.h"
#include "reader/trace/writer/file_writer.h"
#include "reader/trace/writer/records.h"
#include "share/util/hash.h"
#include "tests/unit/silent_listener.h"

#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum {
    STACKS = 100000,
    FUNCTIONS = 8000,
    THREADS = 16,
    THREADS_PER_STACK = 2,
    CHUNK_US = 250000,
    CHUNKS_PER_HOUR = 3600 * 4,
    MEAN_CALLS = 2048,
    MOST_CALLS = MEAN_CALLS / 4 * 5,
    LONGEST_BURST = 64,
    LONGEST_LIFE = 2 * CHUNKS_PER_HOUR,
    LEAKING_STACK = 700,
    RANKS = 1 << 20,
};

struct held_block {
    uint32_t bucket, size;
    uint64_t allocated_us;
};

struct server {
    struct events events;
    struct metrics metrics;
    struct file_writer writer;
    uint32_t buckets[STACKS][THREADS_PER_STACK]; // the bucket + 1
    uint32_t stack_of_rank[RANKS];
    VECTOR(struct held_block) due[LONGEST_LIFE + 1]; // the blocks to be freed, by chunk
    uint64_t random, frees, leaked_by_leak, active_buckets;
};

static uint64_t mix(uint64_t first, uint64_t second)
{
    return hash_pair(hash_pair(first, second), 0);
}

// Call paths branch off one another, about 20 frames deep.
// NOLINTNEXTLINE(misc-no-recursion): the number halves each time
static uint32_t define_stack(struct intern_tables *intern_tables, uint64_t number)
{
    uint32_t stack = number ? define_stack(intern_tables, number / 2) : STACK_EMPTY;
    for (uint64_t i = 0; i <= number % 2; i++) {
        uint64_t hash = mix(number, i), function = hash % FUNCTIONS;
        if (intern_tables_stack(intern_tables, hash) != ID_NONE) {
            stack = intern_tables_stack(intern_tables, hash);
            continue;
        }
        AUTO_FREE char *name =
            number == STACKS + LEAKING_STACK ? must_strdup("leak") : must_asprintf("step_%" PRIu64, function);
        AUTO_FREE char *file = must_asprintf("src/part_%" PRIu64 ".c", function / 20);
        stack = intern_tables_extend_stack(intern_tables, stack, hash,
                                           intern_tables_frame_of_text(intern_tables, FRAME_NATIVE, name,
                                                                       file, 1 + (uint32_t)(hash >> 32) % 4));
    }
    return stack;
}

// Returns the longest lifetime in chunks. Of 100 stacks, 70 make temporaries, 20 serve a request, 7 serve a
// session, and 3 fill a cache.
static uint64_t longest_life(uint64_t stack)
{
    uint64_t kind = mix(stack, 1) % 100;
    return kind < 70 ? 0 : kind < 90 ? 4 : kind < 97 ? CHUNKS_PER_HOUR / 12 : LONGEST_LIFE;
}

// The server keeps track of its blocks itself, which takes a fraction of the tracker's time.
static void call(struct server *server, uint64_t dice, uint64_t number, uint64_t chunk, uint64_t now_us)
{
    struct events *events = &server->events;
    uint64_t side = (dice >> 20) % THREADS_PER_STACK, smallest = (uint64_t)16 << mix(number, 3) % 6;
    uint64_t size = smallest + (number % 4 ? 0 : (dice >> 24) & (smallest - 1)), life = longest_life(number);
    uint64_t count = life || number == LEAKING_STACK ? 1 : 1 + (dice >> 36) % LONGEST_BURST;
    uint32_t *known = &server->buckets[number][side];
    if (!*known)
        *known =
            1 + buckets_intern(&events->buckets,
                               &(struct bucket_fields){define_stack(&events->intern_tables, STACKS + number),
                                                       (number + side) % THREADS, size_class_of(size)});
    uint32_t bucket = *known - 1;
    sums_add_alloc(&events->tracker.sums, bucket, count, count * size, now_us);
    if (number == LEAKING_STACK) {
        server->leaked_by_leak += size;
    } else if (life) {
        vector_push(&server->due[(chunk + 1 + (dice >> 36) % life) % LENGTH(server->due)],
                    (struct held_block){bucket, (uint32_t)size, now_us});
    } else {
        sums_add_free(&events->tracker.sums, bucket, count, count * size, now_us,
                      (struct free_info){now_us + (dice >> 60), .temporary = true});
        server->frees += count;
    }
}

static void serve(struct server *server, uint64_t chunk)
{
    enum { STEP_US = CHUNK_US / MOST_CALLS - 1 };
    struct sums *sums = &server->events.tracker.sums;
    __typeof__(*server->due) *due = &server->due[chunk % LENGTH(server->due)];
    size_t calls = (size_t)(MEAN_CALLS * (1 - cos((double)chunk / CHUNKS_PER_HOUR / 24 * 2 * M_PI) / 4));
    uint64_t dice[MOST_CALLS];
    uint32_t stacks[MOST_CALLS];
    for (size_t i = 0; i < calls; i++) {
        dice[i] = mix(++server->random, 2);
        stacks[i] = server->stack_of_rank[dice[i] % RANKS];
        machine_prefetch(server->buckets[stacks[i]]);
    }
    for (size_t i = 0; i < calls || i < due->count; i++) {
        uint64_t now_us = server->events.now_us + MINIMUM(i, MOST_CALLS) * STEP_US;
        if (i < due->count)
            sums_add_free(sums, due->items[i].bucket, 1, due->items[i].size, due->items[i].allocated_us,
                          (struct free_info){now_us});
        if (i < calls)
            call(server, dice[i], stacks[i], chunk, now_us);
    }
    server->frees += due->count;
    vector_deinit(due);
}

static void take_metrics(struct server *server, uint64_t chunk)
{
    uint64_t live = server->events.tracker.sums.live_bytes,
             heap = ROUND_UP(live + live / 8, (uint64_t)getpagesize());
    uint64_t breakdown[BREAKDOWN_PARTS] = {heap + (40 << 20), live, heap, [BREAKDOWN_FILES] = 40 << 20};
    metrics_set(&server->metrics, METRIC_RSS, breakdown[BREAKDOWN_RSS]);
    for (unsigned part = 0; chunk % 4 == 1 && part < BREAKDOWN_PARTS; part++)
        metrics_set(&server->metrics, METRIC_BREAKDOWN + part, breakdown[part]);
    metrics_take_from(&server->metrics, &server->events);
}

// Hours pass in seconds here, so the threads that write must be waited for.
static void wait_for_writer(struct file_writer *writer)
{
    enum { MOST_BYTES = 32 << 20 };
    while (writer->queue.bytes > MOST_BYTES || writer->indexer.queue.bytes > MOST_BYTES)
        usleep(10000);
}

static void run_chunk(struct server *server, uint64_t chunk)
{
    struct events *events = &server->events;
    buffer records = {0};
    if (chunk % CHUNKS_PER_HOUR == 0 && chunk) {
        AUTO_FREE char *name = must_asprintf("hour%" PRIu64, chunk / CHUNKS_PER_HOUR);
        put_annotation_record(&records, RECORD_MARK, events->now_us, name);
    }
    serve(server, chunk);
    sums_flush(&events->tracker.sums);
    server->active_buckets += events->tracker.sums.row_count;
    take_metrics(server, chunk);
    events_end_chunk(events, &records, (chunk + 1) * CHUNK_US - 1, &server->metrics.table);
    file_writer_submit(&server->writer, &records);
    wait_for_writer(&server->writer);
}

int main(int argc, char **argv)
{
    static struct server server;
    double hours = argc == 3 ? strtod(argv[1], NULL) : 0;
    int fd = hours > 0 ? open(argv[2], O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600) : -1;
    if (fd < 0 || file_writer_init(&server.writer, fd) != 0) {
        fprintf(stderr, "usage: busy_server_trace HOURS FILE, where FILE can be written\n");
        return 2;
    }
    events_init(&server.events, silent_listener());
    for (uint64_t thread = 0; thread < THREADS; thread++)
        threads_add(&server.events, 1000 + thread);
    // The ranks roughly follow Zipf's law: the nth stack allocates 1/n as often as the first. Each stack gets
    // at least one.
    for (size_t rank = 0; rank < RANKS; rank++)
        server.stack_of_rank[rank] =
            rank < STACKS ? (uint32_t)rank
                          : (uint32_t)pow(STACKS, (double)(rank - STACKS) / (RANKS - STACKS)) - 1;
    for (uint64_t chunk = 0; chunk < (uint64_t)(hours * CHUNKS_PER_HOUR); chunk++)
        run_chunk(&server, chunk);
    buffer records = {0};
    put_end_record(&records, END_DETACHED, 0);
    file_writer_submit(&server.writer, &records);

    const struct sums *sums = &server.events.tracker.sums;
    printf("{\"allocations\": %" PRIu64 ", \"frees\": %" PRIu64 ", \"leaked_bytes\": %" PRIu64
           ", \"peak_bytes\": %" PRIu64 ", \"leak\": %" PRIu64 ", \"active_buckets\": %" PRIu64 "}\n",
           sums->allocations, server.frees, sums->live_bytes, sums->peak_bytes, server.leaked_by_leak,
           server.active_buckets);
    return file_writer_deinit(&server.writer) != 0;
}
