// Simulates a month of a sampled service in a watch's folder, with the real writer and the real store.
//
// usage: month_of_service FOLDER KEEP_BYTES
//
// A master has four workers, which are recycled about every hour. The master leaks, and is killed by the OOM
// killer every three days, together with its workers. Chunks last a minute, and a second in the last hour.
#include "tests/unit/random.h"
#include "tests/unit/silent_listener.h"
#include "tests/unit/simulated_process.h"

#include <malloc.h>
#include <stdio.h>

enum {
    PROCESSES = 5,
    STACKS = 2000,
    DEPTH = 12,
    FUNCTIONS = 600,
    PLACES = 400,
    SAMPLE_BYTES = 1 << 19,
    SAMPLES_IN_CHUNK = 30,
    DAYS = 30
};
enum { HOUR_S = 3600, DAY_S = 24 * HOUR_S };

struct process {
    struct simulated_process simulated;
    struct events events;
    struct metrics metrics;
    buffer records;
    uint64_t start_s, end_s;
};

static struct process processes[PROCESSES];
static struct random random_state;

static int ask_writer(void *context __attribute__((unused)), int directory __attribute__((unused)),
                      const struct folder_entry *entry, unsigned request)
{
    for (struct process *process = processes; process < processes + PROCESSES; process++) {
        if (process->simulated.is_running && process->simulated.name.serial == entry->name.serial)
            return simulated_coarsen(&process->simulated, &process->events, request);
    }
    return ESRCH;
}

// Stacks share their outer frames. Stack 0 is the leak's.
static uint32_t stack_of(struct intern_tables *tables, uint64_t number, unsigned depth)
{
    uint64_t hash = hash_pair(number, depth);
    uint32_t stack = depth ? intern_tables_stack(tables, hash) : STACK_EMPTY;
    if (stack != ID_NONE)
        return stack;
    char name[40] = "remember_session";
    if (number || depth < DEPTH)
        snprintf(name, sizeof name, "handle_request_%u", (unsigned)(hash % FUNCTIONS));
    uint32_t parent = stack_of(tables, number / 2, depth - 1);
    return intern_tables_extend_stack(
        tables, parent, hash,
        intern_tables_frame_of_text(tables, FRAME_SCRIPT, name, "shop.py", (uint32_t)(hash % FUNCTIONS)));
}

static void allocate(struct events *events, uint64_t number, uint64_t address)
{
    struct bucket_fields fields = {stack_of(&events->intern_tables, number, DEPTH), 0,
                                   size_class_of(SAMPLE_BYTES)};
    tracker_allocate(&events->tracker, buckets_intern(&events->buckets, &fields), address, SAMPLE_BYTES,
                     events->now_us);
}

static void end_chunk(struct process *process, uint64_t now_s)
{
    metrics_take_from(&process->metrics, &process->events);
    metrics_set(&process->metrics, METRIC_RSS, (50 << 20) + process->events.tracker.sums.live_bytes);
    events_end_chunk(&process->events, &process->records, (now_s - process->start_s) * 1000000,
                     &process->metrics.table);
    simulated_submit_chunk(&process->simulated, &process->events, &process->records);
}

// Low places are chosen most often, so most blocks are brief and a few last for hours.
static void work(struct process *process, uint64_t now_s)
{
    struct events *events = &process->events;
    for (unsigned i = 0; i < SAMPLES_IN_CHUNK; i++) {
        uint64_t address =
            16 + 16 * random_below(&random_state, 1 + (PLACES >> random_below(&random_state, 9)));
        if (blocks_find(&events->tracker.blocks, address))
            tracker_free(&events->tracker, address, (struct free_info){++events->now_us});
        allocate(events, 1 + random_below(&random_state, STACKS >> random_below(&random_state, 9)), address);
    }
    if (process == processes && now_s % 60 == 0)
        allocate(events, 0, now_s << 16);
    end_chunk(process, now_s);
}

static void end(struct process *process, uint32_t reason, uint32_t detail)
{
    simulated_end(&process->simulated, &process->records, reason, detail);
    events_deinit(&process->events);
    table_writer_deinit(&process->metrics.table);
}

int main(int argc, char **argv)
{
    uint64_t keep_bytes, most_bytes = 0, end_s = (uint64_t)time(NULL) / 60 * 60,
                         first_s = end_s - (uint64_t)DAYS * DAY_S;
    int folder = argc == 3 ? open(argv[1], O_RDONLY | O_DIRECTORY) : -1;
    if (folder < 0 || !parse_size(argv[2], 1024, &keep_bytes))
        return 2;
    AUTO(upkeep) upkeep = {{folder}, keep_bytes, ask_writer};
    uint32_t pid = 1000;
    setlinebuf(stdout);
    for (uint64_t now_s = first_s, round = 1; now_s <= end_s;
         now_s += now_s + HOUR_S < end_s ? 60 : 1, round++) {
        bool is_killed = processes->simulated.is_running && now_s >= processes->end_s;
        for (struct process *process = processes; process < processes + PROCESSES; process++) {
            if (!process->simulated.is_running) {
                *process = (struct process){
                    .start_s = now_s,
                    .end_s =
                        now_s + (process == processes ? 3 * DAY_S - HOUR_S
                                                      : HOUR_S / 2 + random_below(&random_state, HOUR_S))};
                events_init(&process->events, silent_listener());
                simulated_start(&process->simulated, folder, keep_bytes, pid++, now_s * 1000000, SAMPLE_BYTES,
                                &process->records);
                end_chunk(process, now_s);
                continue;
            }
            work(process, now_s);
            if (is_killed || now_s >= process->end_s)
                end(process, is_killed && process == processes ? END_OOM_KILLED : END_EXITED, 1);
        }
        for (bool has_work = round % 30 == 0; has_work;) {
            has_work = upkeep_step(&upkeep, now_s * 1000000, false);
            most_bytes = MAXIMUM(most_bytes, upkeep.inventory.total_bytes + upkeep.inventory.largest_bytes);
        }
        if (now_s > first_s && (now_s - first_s) % ((uint64_t)5 * DAY_S) == 0) {
            struct mallinfo2 heap = mallinfo2();
            printf("day %2u: %3zu files of %s, at most %s with a rewrite; %s of heap in use\n",
                   (unsigned)((now_s - first_s) / DAY_S), upkeep.inventory.folder.entries.count,
                   human_bytes(upkeep.inventory.used_bytes).text, human_bytes(most_bytes).text,
                   human_bytes(heap.uordblks + heap.hblkhd).text);
        }
    }
    for (struct process *process = processes; process < processes + PROCESSES; process++) {
        if (process->simulated.is_running)
            end(process, END_DETACHED, 0);
    }
    printf("%u processes\n", pid - 1000);
    return most_bytes > keep_bytes;
}
