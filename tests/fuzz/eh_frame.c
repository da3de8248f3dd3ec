// Fuzzes the .eh_frame parser. The input is read both as one CIE and one FDE, and as a whole index and
// section.
#include "share/elf/eh_frame.h"

#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

static void check(const struct eh_frame_tables *tables, uintptr_t pc)
{
    unwind_rule rule = eh_frame_rule(tables, pc);
    if (rule_kind(rule) > RULE_UNSUPPORTED || rule_bp_depth(rule) == 8)
        abort();
}

static uint8_t *append(uint8_t *at, const void *bytes, size_t size)
{
    return size ? mempcpy(at, bytes, size) : at;
}

// Random bytes rarely get past the index, so this puts a sound one before them.
static void check_as_entries(struct cursor common, struct cursor entry, uintptr_t pc)
{
    enum { INDEX_SIZE = 20 };
    int32_t common_size = (int32_t)cursor_left(&common), entry_size = (int32_t)cursor_left(&entry);
    size_t size = INDEX_SIZE + 16 + (size_t)common_size + (size_t)entry_size;
    uint8_t *bytes = malloc(size), *at = bytes;
    at = append(at, (int32_t[]){0x3b031b01, INDEX_SIZE - 4, 1, 0, INDEX_SIZE + 8 + common_size}, INDEX_SIZE);
    at = append(append(at, (int32_t[]){4 + common_size, 0}, 8), common.at, (size_t)common_size);
    append(append(at, (int32_t[]){4 + entry_size, 12 + common_size}, 8), entry.at, (size_t)entry_size);
    struct eh_frame_tables tables = {cursor_over(bytes, INDEX_SIZE),
                                     cursor_over(bytes + INDEX_SIZE, size - INDEX_SIZE)};
    check(&tables, (uintptr_t)bytes + pc);
    struct eh_frame_index *index = malloc(sizeof *index + 2 * sizeof *index->entries);
    eh_frame_make_index(tables.entries, index, 2);
    if (index->count > 2)
        abort();
    free(index);
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);
    uintptr_t pc = cursor_fixed(&input, 2);
    struct cursor first = cursor_counted(&input);
    eh_frame_start(first);
    check(&(struct eh_frame_tables){first, input}, (uintptr_t)data + pc);
    check_as_entries(first, input, pc);
    return 0;
}
