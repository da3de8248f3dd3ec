// Fuzzes the heap walk and the pointer scan. The input overwrites words of a valid heap with plausible
// values.
#include "share/util/cursor.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/small_core.h"

static uint64_t address_of(uint64_t word)
{
    return page_addresses[word / PAGE_WORDS % LENGTH(page_addresses)] + word % PAGE_WORDS * WORD_SIZE;
}

static uint64_t value_for(struct cursor *input, uint64_t place, uint64_t old)
{
    uint64_t kind = cursor_fixed(input, 1), number = cursor_fixed(input, 2);
    switch (kind % 6) {
    case 0:
        return address_of(number);
    case 1:
        return address_of(number) ^ place >> 12;
    case 2:
        return number % 256;
    case 3:
        return old ^ (uint64_t)1 << number % 64;
    case 4:
        return old + (uint64_t)sign_extend(number, 16);
    default:
        return cursor_fixed(input, 8);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct small_core core;
    struct cursor input = cursor_over(data, size);
    small_core_init(&core);
    while (cursor_left(&input)) {
        uint64_t place = address_of(cursor_fixed(&input, 2));
        *word_at(&core, place) = value_for(&input, place, *word_at(&core, place));
    }
    examine(&core, sizeof core, size == 0);
    return 0;
}
