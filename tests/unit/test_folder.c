// Coarsening and folding must keep every sum, and a folder must stay within its bound. Each process is
// recorded twice: into the folder, and into a plain trace, with which the folder is compared.
#include "reader/analysis/load/load.h"
#include "reader/analysis/service/folders.h"
#include "share/util/text.h"
#include "tests/unit/long_trace.h"
#include "tests/unit/simulated_process.h"
#include "tests/unit/unit.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

enum { WORKERS = 3, WIDE_STACKS = 3000, LEAK_BYTES = 1 << 24 };
#define SECOND_US ((uint64_t)1000000)
#define START_WALL_US (1800000000 * SECOND_US)

struct process {
    struct simulated_process simulated;
    struct long_trace trace;
    struct file_writer plain;
    uint64_t start_us;
};

struct service_run {
    char path[64];
    int folder;
    uint64_t now_us, seed;
    struct random random;
    struct upkeep upkeep;
    struct process processes[WORKERS];
    VECTOR(struct trace_file) plain_files;
};

static int ask_writer(void *context, int directory __attribute__((unused)), const struct folder_entry *entry,
                      unsigned request)
{
    struct service_run *run = context;
    for (struct process *process = run->processes; process < run->processes + WORKERS; process++) {
        if (process->simulated.is_running && process->simulated.name.serial == entry->name.serial)
            return simulated_coarsen(&process->simulated, &process->trace.events, request);
    }
    return ESRCH;
}

static struct service_run *run_new(uint64_t seed, uint64_t keep_bytes)
{
    struct service_run *run = must_calloc(1, sizeof *run);
    // Memory spares the test the waits for the disk.
    snprintf(run->path, sizeof run->path, "%s/memattach-folder-XXXXXX",
             access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp");
    assert_non_null(mkdtemp(run->path));
    run->folder = open(run->path, O_RDONLY | O_DIRECTORY);
    run->now_us = START_WALL_US;
    run->random.state = (run->seed = seed) << 40;
    run->upkeep = (struct upkeep){{run->folder}, keep_bytes, ask_writer, run};
    return run;
}

static void remove_file(void *folder, const struct folder_name *name)
{
    unlinkat(*(int *)folder, name->text, 0);
}

static void run_free(struct service_run *run)
{
    folder_visit_names(run->folder, remove_file, &run->folder);
    assert_int_equal(rmdir(run->path), 0);
    close(run->folder);
    upkeep_deinit(&run->upkeep);
    vector_for_each(file, &run->plain_files)
        close(file->fd);
    vector_deinit(&run->plain_files);
    free(run);
}

static void copy_to_plain(struct process *process)
{
    file_writer_write(&process->plain, &process->trace.records);
}

static void end_chunk(struct service_run *run, struct process *process)
{
    end_long_chunk(&process->trace, run->now_us - process->start_us + 1);
    copy_to_plain(process);
    simulated_submit_chunk(&process->simulated, &process->trace.events, &process->trace.records);
}

static void start(struct service_run *run, struct process *process)
{
    uint32_t pid = (uint32_t)run->plain_files.count + 100;
    *process = (struct process){.trace = {{(run->seed << 16 | pid) << 24}}, .start_us = run->now_us};
    vector_push(&run->plain_files, (struct trace_file){"plain", memfd_create("plain", 0)});
    file_writer_init_direct(&process->plain, vector_last(&run->plain_files)->fd, RECORDING_VERSION);
    events_init(&process->trace.events, silent_listener());
    layers_find(&process->trace.events.layers, SOURCE_MMAP);
    simulated_start(&process->simulated, run->folder, run->upkeep.keep_bytes, pid, run->now_us, 0,
                    &process->trace.records);
    end_chunk(run, process);
}

static void end(struct process *process, uint32_t reason)
{
    put_end_record(&process->trace.records, reason, 1);
    copy_to_plain(process);
    process->trace.records.count = 0;
    simulated_end(&process->simulated, &process->trace.records, reason, 1);
    assert_int_equal(file_writer_deinit(&process->plain), 0);
    events_deinit(&process->trace.events);
    table_writer_deinit(&process->trace.metrics.table);
}

static void work(struct service_run *run, struct process *process)
{
    process->trace.has_pool |= run->seed % 2 && random_below(&run->random, 200) == 0;
    for (uint64_t i = random_below(&run->random, 12); i > 0; i--)
        random_change(&process->trace);
    end_chunk(run, process);
}

static void tidy(struct service_run *run)
{
    for (struct process *process = run->processes; process < run->processes + WORKERS; process++) {
        if (process->simulated.is_running)
            work_queue_drain(&process->simulated.file.queue);
    }
    while (upkeep_step(&run->upkeep, run->now_us, false))
        continue;
    assert_in_range(run->upkeep.inventory.total_bytes, 0, run->upkeep.keep_bytes);
}

// A stack's costs by the name of its innermost frame, which is unique here.
struct named_costs {
    struct string_pool names;
    VECTOR(struct costs) costs;
    struct costs totals;
    uint64_t peak_us, chunk_count;
};

static void named_costs_deinit(struct named_costs *named)
{
    string_pool_deinit(&named->names);
    vector_deinit(&named->costs);
}

static struct costs *costs_named(struct named_costs *named, const char *name)
{
    uint32_t id = string_pool_add(&named->names, name, SIZE_MAX);
    while (named->costs.count <= id)
        vector_push(&named->costs, (struct costs){0});
    return &named->costs.items[id];
}

static struct named_costs costs_of(struct trace_file *files, size_t count, struct query query)
{
    struct named_costs named = {0};
    struct error error;
    AUTO(profile) profile;
    string_pool_init(&named.names);
    query.files.items = files;
    query.files.count = count;
    assert_true(profile_init(&profile, &query, &error));
    vector_for_each(stack, &profile.allocating) {
        const struct frame *frame = &profile.frames.items[profile.stacks.items[stack->stack].frame];
        uint32_t name = profile.locations.items[*profile_frame_locations(&profile, frame)].function;
        costs_add(costs_named(&named, profile_text(&profile, name)), &stack->costs);
    }
    for (size_t i = 0; i < count; i++) {
        assert_false(files[i].skips_index);
        assert_int_equal(profile.traces.items[i].file_state, FILE_SOUND);
        named.chunk_count += profile.inputs[i].chunk_count;
    }
    named.totals = profile.totals;
    named.peak_us = profile.peak_us;
    return named;
}

// `kind` selects the files, unless it is FOLDER_SNAPSHOT.
static struct named_costs costs_of_folder(const struct service_run *run, enum folder_kind kind,
                                          struct query query)
{
    AUTO(folder) folder = {0};
    AUTO_FREE VECTOR(struct trace_file) files = {0};
    struct error error;
    assert_true(folder_list(&folder, run->folder, &error));
    vector_for_each(entry, &folder.entries) {
        if (kind == FOLDER_SNAPSHOT || kind == entry->name.kind)
            vector_push(&files, (struct trace_file){"kept", folder_open(run->folder, &entry->name)});
    }
    struct named_costs named = costs_of(files.items, files.count, query);
    vector_for_each(file, &files)
        close(file->fd);
    return named;
}

static void assert_same_costs(struct costs a, struct costs b, bool with_peak)
{
    a.last_allocation_us = b.last_allocation_us;
    a.of[COST_PEAK] = with_peak ? a.of[COST_PEAK] : b.of[COST_PEAK];
    assert_memory_equal(&a, &b, sizeof a);
}

static void assert_same(struct named_costs *kept, struct named_costs *plain, bool with_peak)
{
    assert_same_costs(kept->totals, plain->totals, with_peak);
    for (uint32_t id = 0; id < plain->costs.count; id++)
        assert_same_costs(*costs_named(kept, string_pool_get(&plain->names, id)), plain->costs.items[id],
                          with_peak);
    if (with_peak)
        assert_int_equal(kept->peak_us, plain->peak_us);
}

static const char *const sources[] = {NULL, "heap", "mmap"};

UNIT_TEST(coarsening_while_recording_keeps_sums_peaks_and_marked_windows)
{
    for (uint64_t seed = 1; seed <= 6; seed++) {
        struct service_run *run = run_new(seed, 1 << 30);
        struct process *process = run->processes;
        start(run, process);
        for (unsigned chunk = 0; chunk < 1500; chunk++) {
            run->now_us += 1000 + random_below(&run->random, 20 * SECOND_US);
            work(run, process);
            if (chunk == 1400) {
                put_annotation_record(&process->trace.records, RECORD_MARK, process->trace.events.now_us,
                                      "late");
                run->now_us += SECOND_US;
                end_chunk(run, process);
            }
            // The rewrite runs beside the next chunks.
            if (process->simulated.live.state == LIVE_IDLE && random_below(&run->random, 100) == 0)
                live_trace_coarsen(&process->simulated.live, (unsigned)random_below(&run->random, COARSEST),
                                   0);
        }
        while (process->simulated.live.state != LIVE_IDLE) {
            sleep_us(1000);
            run->now_us += 1000;
            end_chunk(run, process);
        }
        assert_int_equal(simulated_coarsen(&process->simulated, &process->trace.events, 3), 0);
        assert_in_range(process->trace.events.tracker.sums.chunk_starts.count, 100, 700);
        end(process, END_EXITED);
        for (size_t i = 0; i < 2 * LENGTH(sources); i++) {
            struct query query = {.source = sources[i / 2], .from_mark = i % 2 ? "late" : NULL, .budget = 1};
            AUTO(named_costs)
            kept = costs_of_folder(run, FOLDER_RECORDING, query),
            plain = costs_of(run->plain_files.items, 1, query);
            assert_same(&kept, &plain, !query.from_mark);
            assert_in_range(kept.chunk_count, 100, 700);
        }
        run_free(run);
    }
}

static void assert_processes_listed(const struct service_run *run, uint64_t kills)
{
    uint64_t count = 0, listed_kills = 0;
    vector_for_each(item, &run->upkeep.inventory.items) {
        if (item->state != ITEM_IN_USE)
            continue;
        count += item->name.kind == FOLDER_RECORDING;
        listed_kills += item->has_process && item->process.end_reason == END_OOM_KILLED;
        vector_for_each(row, &item->entry->overview.processes) {
            count += row->count;
            listed_kills += row->end_reason == END_OOM_KILLED ? row->count : 0;
        }
    }
    assert_int_equal(count, run->plain_files.count);
    assert_int_equal(listed_kills, kills);
}

UNIT_TEST(a_folder_of_recycled_workers_keeps_its_bound_and_its_sums)
{
    for (uint64_t seed = 1; seed <= 3; seed++) {
        struct service_run *run = run_new(seed, seed == 3 ? 1 << 30 : 400 << 10);
        uint64_t kills = 0;
        for (unsigned round = 0; round < 1500; round++) {
            run->now_us += 1000 + random_below(&run->random, 60 * SECOND_US);
            for (struct process *process = run->processes; process < run->processes + WORKERS; process++) {
                process->simulated.is_running ? work(run, process) : start(run, process);
                if (process == run->processes || random_below(&run->random, 25) != 0)
                    continue;
                bool is_killed = random_below(&run->random, 10) == 0;
                kills += is_killed;
                end(process, is_killed ? END_OOM_KILLED : END_EXITED);
            }
            if (round % 20 == 0)
                tidy(run);
        }
        for (struct process *process = run->processes; process < run->processes + WORKERS; process++) {
            if (process->simulated.is_running)
                end(process, END_EXITED);
        }
        tidy(run);
        assert_processes_listed(run, kills);
        assert_in_range(run->upkeep.inventory.folder.entries.count, 2, run->plain_files.count * 3 / 4);
        for (size_t i = 0; i < LENGTH(sources); i++) {
            struct query query = {.source = sources[i]};
            AUTO(named_costs)
            kept = costs_of_folder(run, FOLDER_SNAPSHOT, query),
            plain = costs_of(run->plain_files.items, run->plain_files.count, query);
            assert_same(&kept, &plain, false);
        }
        run_free(run);
    }
}

// One process runs at a time, so the fold's peak is that of the highest.
UNIT_TEST(a_fold_keeps_the_peak_and_its_stacks)
{
    struct service_run *run = run_new(5, 1 << 30);
    for (unsigned count = 0; count < 120; count++) {
        run->now_us += SECOND_US;
        start(run, run->processes);
        for (unsigned chunk = 0; chunk < 10; chunk++) {
            run->now_us += SECOND_US;
            work(run, run->processes);
        }
        end(run->processes, END_EXITED);
        tidy(run);
    }
    struct trace_file *highest_file = run->plain_files.items;
    uint64_t highest_peak = 0;
    vector_for_each(entry, &run->upkeep.inventory.folder.entries)
        assert_true(entry->name.kind != FOLDER_FOLDED || entry->name.number >= 48);
    vector_for_each(entry, &run->upkeep.inventory.folder.entries) {
        vector_for_each(row, &entry->overview.processes) {
            AUTO(named_costs) own = costs_of(&run->plain_files.items[row->pid - 100], 1, (struct query){0});
            if (own.totals.of[COST_PEAK] > highest_peak)
                highest_file = &run->plain_files.items[row->pid - 100];
            highest_peak = MAXIMUM(highest_peak, own.totals.of[COST_PEAK]);
        }
    }
    AUTO(named_costs)
    highest = costs_of(highest_file, 1, (struct query){0}),
    kept = costs_of_folder(run, FOLDER_FOLDED, (struct query){0});
    assert_int_equal(kept.totals.of[COST_PEAK], highest.totals.of[COST_PEAK]);
    for (uint32_t id = 0; id < highest.costs.count; id++)
        assert_int_equal(costs_named(&kept, string_pool_get(&highest.names, id))->of[COST_PEAK],
                         highest.costs.items[id].of[COST_PEAK]);
    run_free(run);
}

static struct service_run *interrupted_run;
static int64_t opens_until_tidying;

// Between two of a report's opens, the store folds, and then removes what it has replaced.
static int open_after_tidying(const struct folder_name *name)
{
    folder_open_elsewhere = NULL;
    if (opens_until_tidying-- == 0) {
        tidy(interrupted_run);
        interrupted_run->now_us += 100 * SECOND_US;
        tidy(interrupted_run);
    }
    int fd = folder_open(interrupted_run->folder, name);
    folder_open_elsewhere = open_after_tidying;
    return fd;
}

UNIT_TEST(a_report_counts_each_byte_once_while_the_store_folds)
{
    struct service_run *run = interrupted_run = run_new(4, 1 << 30);
    for (unsigned round = 0; round < 10; round++) {
        unsigned added = round ? 20 : 60;
        for (unsigned count = 0; count < added; count++) {
            run->now_us += SECOND_US;
            start(run, run->processes);
            run->now_us += SECOND_US;
            work(run, run->processes);
            end(run->processes, END_EXITED);
        }
        struct query query = {0};
        struct error error;
        vector_push(&query.files, (struct trace_file){run->path, folder_open(run->folder, NULL)});
        // A report opens each recording twice to list it, and then once more.
        opens_until_tidying = 3 * (int64_t)(run->upkeep.inventory.folder.entries.count + added) * round / 10;
        folder_open_elsewhere = open_after_tidying;
        bool is_open = folders_open(&query, &error);
        folder_open_elsewhere = NULL;
        assert_true(is_open);
        assert_true(opens_until_tidying < 0);
        AUTO(named_costs)
        kept = costs_of(query.files.items, query.files.count, (struct query){0}),
        plain = costs_of(run->plain_files.items, run->plain_files.count, (struct query){0});
        assert_same(&kept, &plain, false);
        folders_close(&query);
    }
    assert_in_range(run->upkeep.inventory.folder.entries.count, 2, run->plain_files.count / 2);
    run_free(run);
}

static void allocate_at(struct process *process, uint64_t number, uint64_t address, uint64_t size)
{
    struct events *events = &process->trace.events;
    AUTO_FREE char *name =
        number ? must_asprintf("%llx", (unsigned long long)hash_pair(number, 1)) : must_strdup("leak");
    uint32_t stack = intern_tables_stack(&events->intern_tables, hash_pair(number, 2));
    if (stack == ID_NONE)
        stack = intern_tables_extend_stack(
            &events->intern_tables, STACK_EMPTY, hash_pair(number, 2),
            intern_tables_frame_of_text(&events->intern_tables, FRAME_SCRIPT, name, "", 0));
    tracker_allocate(&events->tracker,
                     buckets_intern(&events->buckets, &(struct bucket_fields){stack, 0, size_class_of(size)}),
                     address, size, events->now_us);
}

UNIT_TEST(when_stacks_alone_pass_the_bound_the_smallest_are_folded)
{
    struct service_run *run = run_new(2, 100 << 10);
    struct process *process = run->processes;
    start(run, process);
    for (uint64_t chunk = 0; chunk < 400; chunk++) {
        for (unsigned i = 0; i < 60; i++) {
            uint64_t address = 16 + 16 * random_below(&run->random, 4000);
            if (blocks_find(&process->trace.events.tracker.blocks, address))
                tracker_free(&process->trace.events.tracker, address,
                             (struct free_info){process->trace.events.now_us});
            else
                allocate_at(process, 1 + random_below(&run->random, WIDE_STACKS), address,
                            1 + random_below(&run->random, 500));
        }
        // The leak begins when the room is used up.
        if (chunk >= 200)
            allocate_at(process, 0, (chunk + 1) << 32, LEAK_BYTES);
        run->now_us += 10 * SECOND_US;
        end_chunk(run, process);
        tidy(run);
        if (chunk % 50 == 49)
            assert_int_equal(simulated_coarsen(&process->simulated, &process->trace.events, DROP_STACKS), 0);
    }
    end(process, END_EXITED);
    AUTO(named_costs)
    kept = costs_of_folder(run, FOLDER_RECORDING, (struct query){0}),
    plain = costs_of(run->plain_files.items, 1, (struct query){0});
    assert_same_costs(kept.totals, plain.totals, true);
    assert_int_equal(costs_named(&kept, "leak")->of[COST_LEAKED], (uint64_t)200 * LEAK_BYTES);
    assert_true(costs_named(&kept, OTHER_STACKS_NAME)->of[COST_LEAKED] > 0);
    for (uint32_t id = 0; id < plain.costs.count; id++)
        assert_in_range(costs_named(&kept, string_pool_get(&plain.names, id))->of[COST_LEAKED], 0,
                        plain.costs.items[id].of[COST_LEAKED]);
    run_free(run);
}

// This lasts until the process ends.
static void refuse_unnamed_files(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_TMPFILE & ~O_DIRECTORY, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH(filter), filter}),
                     0);
}

UNIT_TEST(a_file_system_without_unnamed_files_serves_as_well)
{
    refuse_unnamed_files();
    struct service_run *run = run_new(6, 1 << 30);
    assert_int_equal(openat(run->folder, ".", O_TMPFILE | O_RDWR, 0600), -1);
    // A crash has left this. run_free() fails if any such file stays.
    assert_int_equal(mknodat(run->folder, ".memattach-store.new", S_IFREG | 0600, 0), 0);
    tidy(run);
    for (unsigned count = 0; count < 80; count++) {
        run->now_us += SECOND_US;
        start(run, run->processes);
        run->now_us += SECOND_US;
        work(run, run->processes);
        if (count % 20 == 0)
            assert_int_equal(simulated_coarsen(&run->processes->simulated, &run->processes->trace.events, 1),
                             0);
        end(run->processes, END_EXITED);
    }
    tidy(run);
    assert_in_range(run->upkeep.inventory.folder.entries.count, 2, 60);
    AUTO(named_costs)
    kept = costs_of_folder(run, FOLDER_SNAPSHOT, (struct query){0}),
    plain = costs_of(run->plain_files.items, run->plain_files.count, (struct query){0});
    assert_same(&kept, &plain, false);
    run_free(run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(coarsening_while_recording_keeps_sums_peaks_and_marked_windows),
        cmocka_unit_test(a_folder_of_recycled_workers_keeps_its_bound_and_its_sums),
        cmocka_unit_test(a_fold_keeps_the_peak_and_its_stacks),
        cmocka_unit_test(a_report_counts_each_byte_once_while_the_store_folds),
        cmocka_unit_test(when_stacks_alone_pass_the_bound_the_smallest_are_folded),
        cmocka_unit_test(a_file_system_without_unnamed_files_serves_as_well),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
