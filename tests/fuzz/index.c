// Fuzzes reading through a corrupt index. The input is a query, followed by changes to the index of an intact
// trace.
#include "share/util/files.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/load_profile.h"
#include "tests/unit/long_trace.h"

enum { CHUNKS = 2400 };

static void ignore_row(void *context, const struct observation *row)
{
    (void)context;
    (void)row;
}

static uint64_t time_from(struct cursor *input)
{
    uint64_t share = cursor_fixed(input, 1);
    return share % 2 * share * CHUNKS * LONG_CHUNK_US / 256;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static buffer sound;
    static byte_range_list ranges;
    if (!sound.count) {
        AUTO_CLOSE int file = write_long_trace(1, CHUNKS, true);
        vector_reserve(&sound, (size_t)lseek(file, 0, SEEK_END));
        sound.count = (size_t)pread(file, sound.items, sound.capacity, 0);
        ranges = index_ranges(sound.items, sound.count);
    }
    struct cursor input = cursor_over(data, size);
    struct query query = {.wants_releases = true, .budget = 1};
    query.from_us = time_from(&input) / 8;
    query.to_us = time_from(&input);
    query.older_than_us = time_from(&input);
    AUTO_CLOSE int file = memfd_create("trace", 0);
    if (!write_fully(file, sound.items, sound.count))
        abort();
    while (cursor_left(&input)) {
        const struct byte_range *range = &ranges.items[cursor_fixed(&input, 1) % ranges.count];
        size_t offset = range->offset + range->size - 1 - cursor_fixed(&input, 2) % range->size;
        if (pwrite(file, &(uint8_t){(uint8_t)cursor_fixed(&input, 1)}, 1, (off_t)offset) != 1)
            abort();
    }
    struct profile profile;
    if (load_profile(&profile, &query, file))
        profile_replay(&profile, &query, (struct observer){ignore_row});
    profile_deinit(&profile);
    return 0;
}
