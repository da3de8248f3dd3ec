// Fuzzes the core reader. The input's first two bytes truncate a valid core, and the rest flip bits in its
// headers and notes.
#include "share/util/cursor.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/small_core.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct small_core core;
    struct cursor input = cursor_over(data, size);
    uint64_t cut = cursor_fixed(&input, 2);
    small_core_init(&core);
    while (cursor_left(&input)) {
        uint64_t at = cursor_fixed(&input, 2) % offsetof(struct small_core, pages);
        ((uint8_t *)&core)[at] ^= (uint8_t)cursor_fixed(&input, 1);
    }
    examine(&core, sizeof core - (cut < sizeof core ? cut : 0), size == 0);
    return 0;
}
