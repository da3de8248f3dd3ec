#include "reader/record/sources/blocks.h"
#include "reader/report/style.h"
#include "reader/symbols/names.h"
#include "reader/trace/writer/work_queue.h"
#include "share/protocol/wire.h"
#include "share/util/cursor.h"
#include "share/util/id_map.h"
#include "share/util/string_pool.h"
#include "share/util/text.h"
#include "share/util/units.h"
#include "tests/unit/unit.h"

static void assert_made(char *made, const char *expected)
{
    assert_string_equal(made, expected);
    free(made);
}

UNIT_TEST(durations_read_as_people_type_them)
{
    static const struct {
        const char *text;
        uint64_t microseconds;
    } good[] = {{"30", 30000000},   {"30s", 30000000},     {" 1.5 S ", 1500000},
                {"250ms", 250000},  {"5m", 300000000},     {"5 min", 300000000},
                {"2h", 7200000000}, {"1h30m", 5400000000}, {".5", 500000}};
    static const char *const bad[] = {"",          "s",    "-1",  "1e3", "0x10",           "1.2.3",
                                      "5 parsecs", "1m30", "inf", "1,5", "99999999999999d"};
    uint64_t microseconds;
    for (size_t i = 0; i < LENGTH(good); i++) {
        assert_true(parse_duration(good[i].text, &microseconds));
        assert_int_equal(microseconds, good[i].microseconds);
    }
    for (size_t i = 0; i < LENGTH(bad); i++)
        assert_false(parse_duration(bad[i], &microseconds));
}

UNIT_TEST(figures_are_written_for_people)
{
    assert_string_equal(human_bytes(0).text, "0 B");
    assert_string_equal(human_bytes(1023).text, "1023 B");
    assert_string_equal(human_bytes(1024).text, "1.00 KiB");
    assert_string_equal(human_bytes((1 << 20) - 1).text, "1.00 MiB");
    assert_string_equal(human_bytes(50 << 20).text, "50.0 MiB");
    assert_string_equal(human_bytes(UINT64_MAX).text, "16.0 EiB");
    assert_string_equal(human_count(999).text, "999");
    assert_string_equal(human_count(UINT64_MAX).text, "18,446,744,073,709,551,615");
    assert_string_equal(human_duration(59990000).text, "59.9 s");
    assert_string_equal(human_duration(3720000000).text, "1 h 2 min");
}

UNIT_TEST(foreign_text_stays_text)
{
    assert_made(text_printable("caf\xc3\xa9 \xf0\x9f\x98\x80"), "caf\xc3\xa9 \xf0\x9f\x98\x80");
    assert_made(text_printable("a\n\033[2J\x7f"), "a\\x0a\\x1b[2J\\x7f");
    assert_made(text_printable("\xc2\x9b"), "\\xc2\\x9b");
    assert_made(text_printable("\xc0\xaf\xed\xa0\x80\xe2\x82"), "\\xc0\\xaf\\xed\\xa0\\x80\\xe2\\x82");
    assert_made(text_shell_word("a/b.zst"), "a/b.zst");
    assert_made(text_shell_word("it's $x"), "'it'\\''s $x'");
    assert_made(text_shell_word(""), "''");
}

UNIT_TEST(names_are_made_readable)
{
    assert_made(readable_function("_ZN5cache3putEPKci"), "cache::put(char const*, int)");
    assert_made(readable_function("_ZL4growm.constprop.0.cold"), "grow(unsigned long)");
    assert_made(readable_function("_ZN4shop4Cart3add17h0123456789abcdefE.llvm.42"), "shop::Cart::add");
    assert_made(readable_function("_RNvCs1234_4shop3add"), "shop::add");
    assert_made(readable_function("fopen@@GLIBC_2.2.5"), "fopen");
    assert_made(readable_function("f"), "f");
    assert_made(readable_file("/src/build", "../lib/./a.c"), "/src/lib/a.c");
    assert_made(readable_file("./csu", "../x/a.c"), "../x/a.c");
    assert_made(readable_file("/src", "/usr/a.h"), "/usr/a.h");
    assert_made(readable_file("/src", ""), "");
    assert_made(
        style_function_name(
            "std::map<std::pair<int, int>, std::vector<long, std::allocator<long> > >::operator<<(int)"),
        "std::map<...>::operator<<(int)");
}

UNIT_TEST(a_cursor_stops_at_its_end)
{
    struct cursor cursor = cursor_over("\xe5\x8e\x26\x7f\x05xy", 7);
    assert_int_equal(cursor_varint(&cursor), 624485);
    assert_int_equal(cursor_signed_varint(&cursor), -1);
    assert_false(cursor.failed);
    assert_true(cursor_counted(&cursor).failed);
    assert_int_equal(cursor_fixed(&cursor, 1), 0);
    assert_true(cursor.failed);
}

UNIT_TEST(equal_strings_share_an_id)
{
    struct string_pool pool;
    string_pool_init(&pool);
    for (int round = 0; round < 2; round++) {
        for (uint32_t i = 1; i < 5000; i++)
            assert_int_equal(string_pool_add(&pool, human_count(i).text, SIZE_MAX), i);
    }
    assert_int_equal(string_pool_add(&pool, "123", 2), 12);
    assert_int_equal(string_pool_add(&pool, "", 5), 0);
    string_pool_deinit(&pool);
}

UNIT_TEST(the_block_table_agrees_with_an_array)
{
    enum { PLACES = 50000, STEPS = 600000 };
    static uint32_t sizes[PLACES];
    struct random random = {7};
    struct blocks blocks;
    blocks_init(&blocks);
    for (uint32_t step = 1; step < STEPS; step++) {
        uint64_t place = random_below(&random, PLACES), address = 0x7f0000000000 + place * 48;
        struct block old = {0};
        bool puts = random_below(&random, STEPS) > step;
        bool found = puts ? blocks_put(&blocks, (struct block){address, step}, &old)
                          : blocks_take(&blocks, address, &old);
        assert_int_equal(found, sizes[place] != 0);
        assert_int_equal(old.size, sizes[place]);
        sizes[place] = puts ? step : 0;
    }
    blocks_deinit(&blocks);
}

static size_t table_bytes(const struct blocks *blocks)
{
    size_t groups = 0;
    for (size_t i = 0; i < LENGTH(blocks->shards); i++)
        groups += blocks->shards[i].group_count;
    return groups * (sizeof(struct block_group) + GROUP_PLACES * sizeof(struct block));
}

UNIT_TEST(a_large_block_table_is_compact_and_lists_each_block_once)
{
    enum { BLOCKS = 3400000, LARGE = 2200000, STRIDE = 48 };
    struct blocks blocks;
    struct block old;
    blocks_init(&blocks);
    for (uint64_t count = 1; count <= BLOCKS; count++) {
        assert_false(blocks_put(&blocks, (struct block){count * STRIDE, count}, &old));
        if (count >= LARGE && count % 1000 == 0)
            assert_in_range(table_bytes(&blocks), 0, 48 * count);
    }
    uint64_t position = 0, listed = 0;
    for (const struct block *block; (block = blocks_next(&blocks, &position)); listed++) {
        assert_int_equal(block->address, (uint64_t)block->size * STRIDE);
        assert_true(blocks_take(&blocks, block->address, &old));
    }
    assert_int_equal(listed, BLOCKS);
    blocks_deinit(&blocks);
}

// The keys are `step` apart.
static void check_large_map(uint64_t step)
{
    enum { KEYS = 3300000 };
    struct id_map map = {0};
    uint32_t right = 0;
    for (uint32_t id = 0; id < KEYS; id++)
        right += id_map_intern(&map, id * step, id) == id;
    assert_non_null(map.parts);
    for (uint32_t id = 0; id < KEYS; id++)
        right += id_map_find(&map, id * step) == id && id_map_intern(&map, id * step, KEYS) == id;
    assert_int_equal(right, 2 * KEYS);
    assert_int_equal(map.count, KEYS);
    assert_int_equal(id_map_find(&map, KEYS * step), ID_NONE);
    id_map_clear(&map);
    assert_int_equal(id_map_find(&map, step), ID_NONE);
    id_map_deinit(&map);
}

struct job_log {
    struct work_queue queue;
    uint64_t digits;
};

// The first job adds the others, so that they all wait together.
static void log_job(void *context, const struct job *job)
{
    struct job_log *log = context;
    log->digits = 10 * log->digits + job->number;
    for (uint64_t number = 2; job->number == 1 && number <= 5; number++)
        work_queue_add(&log->queue, &(buffer){0}, number, number == 4);
}

UNIT_TEST(an_urgent_job_overtakes_those_that_wait)
{
    struct job_log log = {{log_job, &log}};
    assert_int_equal(work_queue_start(&log.queue), 0);
    work_queue_add(&log.queue, &(buffer){0}, 1, false);
    work_queue_finish(&log.queue);
    assert_int_equal(log.digits, 14235);
}

UNIT_TEST(a_map_that_has_split_keeps_every_key)
{
    check_large_map(1);
    // This step is the inverse of the factor that chooses the part, so all keys fall into the first part.
    check_large_map(0x4f74430c22a54005);
}

// With one bit for each key, about 500 of these would match.
UNIT_TEST(dropped_frees_rarely_match_other_blocks)
{
    enum { FREED = 1000, KEPT = 1000000, STRIDE = 1008 };
    static uint64_t released[WIRE_RELEASED_WORDS];
    size_t matches = 0;
    for (uint64_t i = 0; i < FREED + KEPT; i++) {
        struct wire_released_bits bits = wire_released_bits(0x55d0c0de02a0 + i * STRIDE);
        assert_int_not_equal(bits.word, wire_released_bits(WIRE_RELEASES_ANYTHING).word);
        if (i < FREED)
            released[bits.word] |= bits.mask;
        else
            matches += !(bits.mask & ~released[bits.word]);
    }
    assert_in_range(matches, 0, 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(durations_read_as_people_type_them),
        cmocka_unit_test(figures_are_written_for_people),
        cmocka_unit_test(foreign_text_stays_text),
        cmocka_unit_test(names_are_made_readable),
        cmocka_unit_test(a_cursor_stops_at_its_end),
        cmocka_unit_test(equal_strings_share_an_id),
        cmocka_unit_test(the_block_table_agrees_with_an_array),
        cmocka_unit_test(a_large_block_table_is_compact_and_lists_each_block_once),
        cmocka_unit_test(an_urgent_job_overtakes_those_that_wait),
        cmocka_unit_test(a_map_that_has_split_keeps_every_key),
        cmocka_unit_test(dropped_frees_rarely_match_other_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
