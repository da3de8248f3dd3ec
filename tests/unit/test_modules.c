// Tests the reader's list of loaded modules, whose records may come twice or late after a gap.
#include "tests/unit/silent_listener.h"
#include "tests/unit/unit.h"

static void load(struct intern_tables *tables, uint64_t start, uint64_t end, uint64_t serial)
{
    intern_tables_load(tables, &(struct wire_module){.start = start, end, start, .serial = serial}, "/lib.so",
                       0);
}

static uint64_t serial_at(const struct intern_tables *tables, uint64_t pc)
{
    const struct placed_module *module = intern_tables_module_at(tables, pc);
    return module ? module->serial : 0;
}

UNIT_TEST(the_newest_module_holds_an_address_in_any_order)
{
    struct intern_tables tables;
    intern_tables_init(&tables, silent_listener().intern_tables);
    load(&tables, 0x1000, 0x2000, 1);
    load(&tables, 0x2000, 0x3000, 2);
    load(&tables, 0x3000, 0x4000, 3);
    load(&tables, 0x1800, 0x3000, 4);
    load(&tables, 0x1800, 0x3000, 4);
    load(&tables, 0x2000, 0x3000, 2);
    intern_tables_unload(&tables, 2);
    assert_int_equal(tables.loaded.count, 2);
    assert_int_equal(serial_at(&tables, 0x1000), 0);
    assert_int_equal(serial_at(&tables, 0x2800), 4);
    assert_int_equal(serial_at(&tables, 0x3000), 3);
    intern_tables_unload(&tables, 4);
    assert_int_equal(serial_at(&tables, 0x2800), 0);
    intern_tables_deinit(&tables);
}

UNIT_TEST(modules_beyond_the_last_id_count_as_code_without_a_file)
{
    struct intern_tables tables;
    intern_tables_init(&tables, silent_listener().intern_tables);
    for (uint64_t serial = 1; serial <= UINT16_MAX + 2; serial++) {
        load(&tables, 0x1000, 0x2000, serial);
        assert_int_equal(intern_tables_module_at(&tables, 0x1000)->id,
                         serial <= UINT16_MAX ? serial : MODULE_NONE);
        assert_int_equal(tables.has_unnamed_modules, serial > UINT16_MAX);
    }
    assert_true(intern_tables_has_room(&tables));
    intern_tables_deinit(&tables);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_newest_module_holds_an_address_in_any_order),
        cmocka_unit_test(modules_beyond_the_last_id_count_as_code_without_a_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
