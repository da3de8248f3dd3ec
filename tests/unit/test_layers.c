// Checks pools and mappings against naive models, from the library's records to the trace's totals.
#include "reader/trace/writer/file_writer.h"
#include "share/protocol/mapping_calls.h"
#include "tests/unit/load_profile.h"
#include "tests/unit/silent_listener.h"
#include "tests/unit/unit.h"

#include <string.h>
#include <sys/mman.h>

enum { PLACES = 96, POOLS = 5, STACKS = 4, SEEDS = 60, EVENTS = 600, BASE = 1 << 30 };

#define PAGE ((uint64_t)getpagesize())

struct place {
    uint64_t size, stack, pool, allocated_runs; // size 0 where it is empty
    bool is_reserved;
};

struct run {
    struct random random;
    struct events events;
    buffer records;
    uint64_t stamp;
    struct place places[PLACES];
    uint64_t frees, runs, lived_runs;
};

static void feed(struct run *run, enum wire_kind kind, const uint64_t *words, size_t count)
{
    uint64_t record[16] = {++run->stamp << WIRE_KIND_BITS | kind};
    memcpy(record + 1, words, count * sizeof *words);
    events_take(&run->events, &(struct due_record){record}, 1);
    assert_false(run->events.is_stopped);
}

static uint64_t hash_of(uint64_t stack)
{
    return hash_pair(stack, 0);
}

static void run_init(struct run *run, uint64_t seed)
{
    *run = (struct run){{seed << 32}};
    events_init(&run->events, silent_listener());
    events_have_streams(&run->events, 1);
    layers_find(&run->events.layers, SOURCE_MMAP);
    feed(run, WIRE_THREAD, &(uint64_t){1}, 1);
    for (uint64_t stack = 0; stack < STACKS; stack++)
        feed(run, WIRE_STACK, (uint64_t[]){1, WIRE_ROOT_WHOLE, hash_of(stack), stack + 1}, 4);
}

static void end_chunk(struct run *run)
{
    events_end_chunk(&run->events, &run->records, 0, &(struct table_writer){0});
}

// Compares each stack's leaked bytes with the model, and returns the totals.
static struct costs check_and_deinit(struct run *run, const char *source)
{
    AUTO_CLOSE int file = memfd_create("trace", 0);
    struct file_writer writer;
    struct profile profile;
    struct query query = {.source = source};
    uint64_t expected[STACKS][2] = {0}, found[STACKS][2] = {0};
    end_chunk(run);
    file_writer_init(&writer, file);
    file_writer_submit(&writer, &run->records);
    assert_int_equal(file_writer_deinit(&writer), 0);
    assert_true(load_profile(&profile, &query, file));
    for (const struct place *place = run->places; place < run->places + PLACES; place++)
        expected[place->stack][place->is_reserved] += place->size;
    vector_for_each(allocating, &profile.allocating) {
        const struct stack *stack = &profile.stacks.items[allocating->stack];
        const struct frame *root = &profile.frames.items[profile.stacks.items[stack->parent].frame];
        const char *group =
            profile_text(&profile, profile.locations.items[*profile_frame_locations(&profile, root)].name);
        found[profile.frames.items[stack->frame].offset][strcmp(group, "[reserved]") == 0] +=
            allocating->costs.of[COST_LEAKED];
    }
    assert_memory_equal(found, expected, sizeof found);
    struct costs totals = profile.totals;
    profile_deinit(&profile);
    events_deinit(&run->events);
    return totals;
}

static uint64_t block_at(uint64_t place)
{
    return wire_tag(SOURCE_POSTGRES, 0, BASE + 16 * place);
}

static void vacate(struct run *run, struct place *place)
{
    run->frees += place->size != 0;
    run->lived_runs += place->size ? run->runs - place->allocated_runs : 0;
    *place = (struct place){0};
}

static void random_pool_event(struct run *run)
{
    uint64_t at = random_below(&run->random, PLACES), to = random_below(&run->random, PLACES);
    uint64_t choice = random_below(&run->random, 20);
    struct place fresh = {1 + random_below(&run->random, 5000), random_below(&run->random, STACKS),
                          random_below(&run->random, POOLS), run->runs};
    if (choice == 0 && fresh.pool) {
        feed(run, WIRE_POOL_RESET, &(uint64_t){wire_tag(SOURCE_POSTGRES, 0, fresh.pool)}, 1);
        for (struct place *place = run->places; place < run->places + PLACES; place++) {
            if (place->pool == fresh.pool)
                vacate(run, place);
        }
    } else if (choice == 1) {
        run->runs += 1 + random_below(&run->random, 3);
        feed(run, WIRE_COLLECTIONS, &(uint64_t){wire_tag(SOURCE_POSTGRES, 0, run->runs)}, 1);
    } else if (choice < 6) {
        feed(run, WIRE_LAYER_FREE, &(uint64_t){block_at(at)}, 1);
        vacate(run, &run->places[at]);
    } else if (choice < 10) {
        feed(run, WIRE_LAYER_RESIZE,
             (uint64_t[]){block_at(to), fresh.size, hash_of(fresh.stack), 0, 0, block_at(at)}, 6);
        fresh.pool = run->places[at].pool;
        vacate(run, &run->places[at]);
        vacate(run, &run->places[to]);
        run->places[to] = fresh;
    } else {
        feed(run, WIRE_POOL_ALLOCATE,
             (uint64_t[]){block_at(at), fresh.size, hash_of(fresh.stack), fresh.pool, 0}, 5);
        vacate(run, &run->places[at]);
        run->places[at] = fresh;
    }
}

UNIT_TEST(a_reset_frees_its_own_pools_blocks_and_lifetimes_count_collections)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct run run;
        run_init(&run, seed);
        feed(&run, WIRE_COLLECTIONS, &(uint64_t){wire_tag(SOURCE_POSTGRES, 0, 0)}, 1);
        for (int i = 0; i < EVENTS; i++) {
            random_pool_event(&run);
            if (random_below(&run.random, 50) == 0)
                end_chunk(&run);
        }
        struct costs totals = check_and_deinit(&run, "postgres");
        assert_int_equal(totals.frees, run.frees);
        assert_int_equal(totals.collections, run.lived_runs);
    }
}

UNIT_TEST(a_resize_spares_the_block_that_took_its_old_address)
{
    struct run run;
    run_init(&run, 0);
    feed(&run, WIRE_LAYER_ALLOCATE, (uint64_t[]){block_at(0), 10, hash_of(0)}, 3);
    feed(&run, WIRE_LAYER_RESIZE_BEGIN, &(uint64_t){block_at(0)}, 1);
    feed(&run, WIRE_LAYER_ALLOCATE, (uint64_t[]){block_at(0), 20, hash_of(1)}, 3);
    feed(&run, WIRE_LAYER_RESIZE, (uint64_t[]){block_at(1), 30, hash_of(2), 0, 0, block_at(0)}, 6);
    run.places[0] = (struct place){20, 1};
    run.places[1] = (struct place){30, 2};
    assert_int_equal(check_and_deinit(&run, "postgres").frees, 1);
}

static void feed_call(struct run *run, enum mapping_call call, uint64_t first, uint64_t pages, uint64_t third,
                      uint64_t result, uint64_t stack, uint64_t began)
{
    feed(run, WIRE_MAPPING,
         (uint64_t[]){call, BASE + first * PAGE, pages * PAGE - 1, third,
                      call == CALL_MMAP ? MAP_ANONYMOUS : 0, BASE + result * PAGE,
                      began << WIRE_KIND_BITS | WIRE_KIND_MASK, hash_of(stack), 0, 0},
         WIRE_WORDS(struct wire_mapping) - 1);
}

static void random_mapping_call(struct run *run)
{
    enum { LONGEST = 12 };
    uint64_t first = random_below(&run->random, PLACES - LONGEST),
             pages = 1 + random_below(&run->random, LONGEST);
    uint64_t to = random_below(&run->random, PLACES - LONGEST),
             new_pages = 1 + random_below(&run->random, LONGEST);
    struct place fresh = {PAGE, random_below(&run->random, STACKS),
                          .is_reserved = random_below(&run->random, 2)};
    enum mapping_call call = random_below(&run->random, CALL_MPROTECT + 1);
    uint64_t protection = fresh.is_reserved ? PROT_NONE : PROT_READ;
    feed_call(run, call, first, pages, call == CALL_MREMAP ? new_pages * PAGE : protection,
              call == CALL_MREMAP ? to : first, fresh.stack, run->stamp);
    fresh.is_reserved = call == CALL_MREMAP ? run->places[first].is_reserved : fresh.is_reserved;
    for (struct place *place = run->places + first; place < run->places + first + pages; place++) {
        if (call == CALL_MMAP ||
            (call == CALL_MPROTECT && place->size && place->is_reserved != fresh.is_reserved))
            *place = fresh;
        else if (call != CALL_MPROTECT)
            *place = (struct place){0};
    }
    for (uint64_t i = 0; call == CALL_MREMAP && i < new_pages; i++)
        run->places[to + i] = fresh;
}

UNIT_TEST(what_is_left_of_mappings_is_what_was_never_unmapped)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct run run;
        run_init(&run, seed);
        for (int i = 0; i < EVENTS; i++) {
            random_mapping_call(&run);
            if (random_below(&run.random, 50) == 0)
                end_chunk(&run);
        }
        if (seed % 2) {
            feed_call(&run, CALL_MUNMAP, 0, PLACES, 0, 0, 0, run.stamp);
            memset(run.places, 0, sizeof run.places);
        }
        assert_int_equal(check_and_deinit(&run, "mmap").leaked_blocks == 0, seed % 2);
    }
}

UNIT_TEST(an_unmapping_spares_what_was_mapped_into_its_gap_meanwhile)
{
    struct run run;
    run_init(&run, 0);
    feed_call(&run, CALL_MMAP, 0, 4, PROT_READ, 0, 0, run.stamp);
    uint64_t began = run.stamp;
    feed_call(&run, CALL_MMAP, 1, 1, PROT_READ, 1, 2, run.stamp);
    feed_call(&run, CALL_MUNMAP, 0, 4, 0, 0, 0, began);
    run.places[1] = (struct place){PAGE, 2};
    assert_int_equal(check_and_deinit(&run, "mmap").frees, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reset_frees_its_own_pools_blocks_and_lifetimes_count_collections),
        cmocka_unit_test(a_resize_spares_the_block_that_took_its_old_address),
        cmocka_unit_test(what_is_left_of_mappings_is_what_was_never_unmapped),
        cmocka_unit_test(an_unmapping_spares_what_was_mapped_into_its_gap_meanwhile),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
