// Random events go through the decoder, the trace file and memreport's loader. What comes out must
// equal what a naive model counted.
#include "reader/trace/table_reader.h"
#include "reader/trace/writer/file_writer.h"
#include "share/util/files.h"
#include "tests/unit/load_profile.h"
#include "tests/unit/silent_listener.h"
#include "tests/unit/unit.h"

#include <string.h>
#include <sys/mman.h>

enum {
    THREADS = 3,
    STACKS = 12,
    ADDRESSES = 60,
    MODULE_START = 0x400000,
    STAMPS_PER_US = 1 << WIRE_KIND_BITS
};
static const uint64_t latest_us = 1000000000;

struct model_block {
    bool live;
    uint64_t stack, size, allocated_us;
};

struct model {
    struct model_block blocks[ADDRESSES];
    struct costs costs[STACKS];
    uint64_t just_allocated[THREADS]; // an address + 1
    uint64_t now_us, peak, older_frees;
};

struct run {
    struct random random;
    struct model model;
    struct events events;
    struct file_writer writer;
    int file;
    // The model after each chunk.
    VECTOR(struct model) history;
};

static void feed(struct run *run, uint32_t thread, enum wire_kind kind, const uint64_t *words, size_t count)
{
    uint64_t record[32] = {run->model.now_us * STAMPS_PER_US | kind};
    memcpy(record + 1, words, count * sizeof *words);
    assert_int_equal(wire_record_length(record, 1 + count), 1 + count);
    events_take(&run->events, &(struct due_record){record, thread}, 1);
    assert_false(run->events.is_stopped);
}

static uint64_t hash_of(uint64_t stack)
{
    return hash_pair(stack, 0);
}

static uint64_t address_of(uint64_t place)
{
    return 0x10000 + 16 * place;
}

// Stack n is stack n / 2 with a frame at offset n.
static void define_program(struct run *run)
{
    uint64_t module[WIRE_WORDS(struct wire_module)] = {0, MODULE_START, MODULE_START + 0x1000, MODULE_START};
    for (uint32_t thread = 0; thread < THREADS; thread++)
        feed(run, thread, WIRE_THREAD, &(uint64_t){100 + thread}, 1);
    feed(run, 0, WIRE_MODULE, module, LENGTH(module) - 1);
    for (uint64_t stack = 0; stack < STACKS; stack++)
        feed(run, 0, WIRE_STACK,
             (uint64_t[]){1, stack ? hash_of(stack / 2) : WIRE_ROOT_WHOLE, hash_of(stack),
                          MODULE_START + stack + 1},
             4);
}

static void model_free(struct model *model, uint32_t thread, uint64_t place)
{
    struct model_block *block = &model->blocks[place];
    struct costs *costs = &model->costs[block->stack];
    if (block->live) {
        costs->frees++;
        costs->leaked_blocks--;
        costs->of[COST_LEAKED] -= block->size;
        costs->of[COST_TEMPORARY] += model->just_allocated[thread] == place + 1;
        costs->lifetimes_us += model->now_us - block->allocated_us;
        costs->longest_us = MAXIMUM(costs->longest_us, model->now_us - block->allocated_us);
    } else {
        model->older_frees++;
    }
    block->live = false;
    model->just_allocated[thread] = 0;
}

static void model_allocate(struct model *model, uint32_t thread, uint64_t place, uint64_t stack,
                           uint64_t size)
{
    struct costs *costs = &model->costs[stack];
    uint64_t total = 0;
    model->blocks[place] = (struct model_block){true, stack, size, model->now_us};
    model->just_allocated[thread] = place + 1;
    costs->leaked_blocks++;
    costs->size_classes |= (uint64_t)1 << size_class_of(size);
    costs->of[COST_ALLOCATIONS]++;
    costs->of[COST_ALLOCATED] += size;
    costs->of[COST_LEAKED] += size;
    for (size_t i = 0; i < STACKS; i++)
        total += model->costs[i].of[COST_LEAKED];
    for (size_t i = 0; i < STACKS && total > model->peak; i++)
        model->costs[i].of[COST_PEAK] = model->costs[i].of[COST_LEAKED];
    model->peak = MAXIMUM(model->peak, total);
}

static void random_event(struct run *run)
{
    struct model *model = &run->model;
    struct random *random = &run->random;
    uint32_t thread = (uint32_t)random_below(random, THREADS);
    uint64_t place = random_below(random, ADDRESSES), other = random_below(random, ADDRESSES),
             choice = random_below(random, 10);
    uint64_t stack = random_below(random, STACKS),
             size = random_below(random, (uint64_t)1 << random_below(random, 34));
    if (model->just_allocated[thread] && random_below(random, 4) == 0)
        place = model->just_allocated[thread] - 1;
    model->now_us += random_below(random, 50);
    if (!model->blocks[place].live && choice > 1) {
        feed(run, thread, WIRE_ALLOCATE, (uint64_t[]){address_of(place), size, hash_of(stack)}, 3);
        model_allocate(model, thread, place, stack, size);
        return;
    }
    feed(run, thread, choice % 2 ? WIRE_FREE : WIRE_RESIZE_BEGIN, &(uint64_t){address_of(place)}, 1);
    if (choice == 2) {
        feed(run, thread, WIRE_RESIZE_FAILED, &(uint64_t){address_of(place)}, 1);
        return;
    }
    model_free(model, thread, place);
    if (choice == 4) {
        feed(run, thread, WIRE_RESIZE_FREED, &(uint64_t){address_of(place)}, 1);
    } else if (choice % 2 == 0) {
        other = model->blocks[other].live ? place : other;
        feed(run, thread, WIRE_RESIZE_DONE, (uint64_t[]){address_of(other), size, hash_of(stack)}, 3);
        model_allocate(model, thread, other, stack, size);
    }
}

static void end_chunk(struct run *run)
{
    buffer records = {0};
    struct table_writer metrics = {0};
    table_add_row(&metrics, (uint64_t[]){METRIC_OLDER_FREES, run->events.tracker.older_frees},
                  METRIC_COLUMNS);
    events_end_chunk(&run->events, &records, run->model.now_us++, &metrics);
    table_writer_deinit(&metrics);
    file_writer_submit(&run->writer, &records);
    vector_push(&run->history, run->model);
}

static void run_init(struct run *run, uint64_t seed, int event_count)
{
    *run = (struct run){{seed << 32}, .file = memfd_create("trace", 0)};
    assert_int_equal(file_writer_init(&run->writer, run->file), 0);
    events_init(&run->events, silent_listener());
    events_have_streams(&run->events, THREADS);
    run->events.scale =
        (struct time_scale){latest_us * STAMPS_PER_US + WIRE_KIND_MASK, latest_us, 1.0 / STAMPS_PER_US};
    vector_push(&run->history, run->model);
    define_program(run);
    for (int i = 0; i < event_count; i++) {
        random_event(run);
        if (random_below(&run->random, 40) == 0)
            end_chunk(run);
    }
    end_chunk(run);
    events_deinit(&run->events);
    assert_int_equal(file_writer_deinit(&run->writer), 0);
}

static void run_deinit(struct run *run)
{
    close(run->file);
    vector_deinit(&run->history);
}

static bool load(int file, struct profile *profile)
{
    return load_profile(profile, &(struct query){0}, file);
}

static void assert_matches(const struct profile *profile, const struct model *model)
{
    struct costs found[STACKS] = {0}, totals = {0};
    vector_for_each(allocating, &profile->allocating) {
        const struct stack *stack = &profile->stacks.items[allocating->stack];
        uint64_t number = profile->frames.items[stack->frame].offset;
        assert_in_range(number, 0, STACKS - 1);
        assert_int_equal(profile->frames.items[profile->stacks.items[stack->parent].frame].offset,
                         number / 2);
        found[number] = allocating->costs;
        found[number].last_allocation_us = 0; // known only to the chunk
        costs_add(&totals, &allocating->costs);
    }
    assert_memory_equal(found, model->costs, sizeof found);
    assert_memory_equal(&totals, &profile->totals, sizeof totals);
    assert_int_equal(totals.of[COST_PEAK], model->peak);
    assert_int_equal(profile->older_frees, model->older_frees);
}

UNIT_TEST(every_cost_equals_the_naive_model)
{
    for (uint64_t seed = 1; seed <= 200; seed++) {
        struct run run;
        struct profile profile;
        run_init(&run, seed, (int)(seed * 10));
        assert_true(load(run.file, &profile));
        assert_int_equal(profile.traces.items[0].file_state, FILE_SOUND);
        assert_matches(&profile, &run.model);
        profile_deinit(&profile);
        run_deinit(&run);
    }
}

static const struct model *model_at(const struct run *run, uint64_t time_us)
{
    vector_for_each(model, &run->history) {
        if (model->now_us == time_us)
            return model;
    }
    abort();
}

UNIT_TEST(every_prefix_is_the_recording_up_to_a_chunk)
{
    struct run run;
    size_t sound_prefixes = 0;
    run_init(&run, 1, 300);
    for (off_t size = lseek(run.file, 0, SEEK_END); size >= 0; size--) {
        struct profile profile;
        assert_int_equal(ftruncate(run.file, size), 0);
        if (load(run.file, &profile)) {
            assert_matches(&profile, model_at(&run, profile.duration_us));
            assert_int_not_equal(profile.traces.items[0].file_state, FILE_DAMAGED);
            sound_prefixes += profile.traces.items[0].file_state == FILE_SOUND;
        }
        profile_deinit(&profile);
    }
    assert_int_equal(sound_prefixes, run.history.count);
    run_deinit(&run);
}

// The model counts only what was allocated in the window, and stops at its end.
UNIT_TEST(a_window_holds_what_was_allocated_in_it_and_not_freed_by_its_end)
{
    for (uint64_t seed = 1; seed <= 100; seed++) {
        struct run run;
        struct profile profile;
        run_init(&run, seed, 1000);
        size_t first = 1 + random_below(&run.random, run.history.count / 2),
               last = first + 1 + random_below(&run.random, run.history.count / 3);
        const struct model *start = &run.history.items[first], *end = &run.history.items[last];
        uint64_t leaked = 0, allocations = 0,
                 older_than_us = end->now_us - run.history.items[first + 1].now_us, older = 0;
        for (size_t i = 0; i < ADDRESSES; i++) {
            uint64_t size =
                end->blocks[i].live && end->blocks[i].allocated_us >= start->now_us ? end->blocks[i].size : 0;
            leaked += size;
            older += end->blocks[i].allocated_us < end->now_us - older_than_us ? size : 0;
        }
        for (size_t i = 0; i < STACKS; i++)
            allocations += end->costs[i].of[COST_ALLOCATIONS] - start->costs[i].of[COST_ALLOCATIONS];
        assert_true(load_profile(&profile, &(struct query){.from_us = start->now_us, .to_us = end->now_us},
                                 run.file));
        assert_int_equal(profile.totals.of[COST_LEAKED], leaked);
        assert_int_equal(profile.totals.of[COST_ALLOCATIONS], allocations);
        assert_true(profile.totals.of[COST_PEAK] >= leaked && !profile.peak_is_exact);
        profile_deinit(&profile);
        assert_true(load_profile(
            &profile, &(struct query){.from_us = start->now_us, end->now_us, older_than_us}, run.file));
        assert_int_equal(profile.totals.of[COST_LEAKED], older);
        profile_deinit(&profile);
        run_deinit(&run);
    }
}

UNIT_TEST(a_damaged_byte_never_gives_wrong_figures)
{
    struct run run;
    run_init(&run, 2, 300);
    for (off_t at = lseek(run.file, 0, SEEK_END) - 1; at >= 0; at--) {
        struct profile profile;
        uint8_t byte;
        assert_int_equal(pread(run.file, &byte, 1, at), 1);
        assert_int_equal(pwrite(run.file, &(uint8_t){byte ^ (1 << at % 8)}, 1, at), 1);
        if (load(run.file, &profile)) {
            assert_matches(&profile, model_at(&run, profile.duration_us));
            assert_true(profile.traces.items[0].file_state != FILE_SOUND ||
                        profile.duration_us == run.model.now_us);
        }
        assert_int_equal(pwrite(run.file, &byte, 1, at), 1);
        profile_deinit(&profile);
    }
    run_deinit(&run);
}

UNIT_TEST(tables_come_back_as_written)
{
    struct random random = {3};
    struct table_writer writer = {0};
    for (int round = 0; round < 300; round++) {
        uint64_t rows[20][TABLE_MAX_COLUMNS] = {0}, row[TABLE_MAX_COLUMNS],
                 count = random_below(&random, LENGTH(rows));
        unsigned written = 1 + (unsigned)random_below(&random, TABLE_MAX_COLUMNS),
                 read = 1 + (unsigned)random_below(&random, TABLE_MAX_COLUMNS);
        uint64_t zero_columns = random_below(&random, 1 << TABLE_MAX_COLUMNS);
        buffer bytes = {0};
        for (uint64_t i = 0; i < count; i++) {
            for (unsigned column = 0; column < written; column++)
                rows[i][column] = zero_columns >> column & 1
                                      ? 0
                                      : random_below(&random, UINT64_MAX) >> random_below(&random, 64);
            table_add_row(&writer, rows[i], written);
        }
        put_table(&bytes, &writer);
        struct cursor cursor = cursor_over(bytes.items, bytes.count);
        struct table_reader reader = table_read(&cursor);
        for (uint64_t i = 0; i < count; i++) {
            assert_true(table_next_row(&reader, row, read));
            assert_memory_equal(row, rows[i], read * sizeof *row);
        }
        assert_false(table_next_row(&reader, row, read) || cursor.failed || cursor_left(&cursor));
        vector_deinit(&bytes);
    }
    table_writer_deinit(&writer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_cost_equals_the_naive_model),
        cmocka_unit_test(every_prefix_is_the_recording_up_to_a_chunk),
        cmocka_unit_test(a_window_holds_what_was_allocated_in_it_and_not_freed_by_its_end),
        cmocka_unit_test(a_damaged_byte_never_gives_wrong_figures),
        cmocka_unit_test(tables_come_back_as_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
