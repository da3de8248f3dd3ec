// Fuzzes the walks of interpreters' heaps. The input chooses one of the cores in the folder FUZZ_CORES, and
// overwrites words of its objects and roots with plausible values.
#include "reader/heap/core.h"
#include "reader/snapshot/heap_profile.h"
#include "share/util/cursor.h"
#include "share/util/files.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

enum { BLOCKS_PER_TYPE = 64, WORDS_PER_BLOCK = 128 };

// Addresses that are worth changing. The value is where the start lies in the core, so a rare type is chosen
// as often as a common one.
struct sample {
    int fd;
    VECTOR(range_list) by_type;
};

struct change {
    off_t at;
    uint64_t old;
};

static VECTOR(struct sample) samples;
static int root;

static void add_place(range_list *places, const struct space *space, uint64_t start, uint64_t size)
{
    const struct region *region = space_region(space, start);
    if (region && size >= WORD_SIZE && start + size <= region->start + region->stored_size)
        vector_push(places, (struct range){start, start + size, region->stored_at + start - region->start});
}

static void list_places(struct sample *sample, const struct heap_profile *profile)
{
    range_list roots = {0};
    for (size_t type = 0; type < profile->types.names.strings.count; type++)
        vector_push(&sample->by_type, (range_list){0});
    for (uint32_t block = 0; block < profile->heap.block_count; block++) {
        uint32_t type = group_of(&profile->groups, block)->type;
        const struct heap_block *place = &profile->heap.blocks[block];
        if (!type || sample->by_type.items[type].count < BLOCKS_PER_TYPE)
            add_place(&sample->by_type.items[type], profile->space, place->start,
                      MINIMUM((uint64_t)place->size, (uint64_t)WORDS_PER_BLOCK * WORD_SIZE));
    }
    vector_for_each(pointer, &profile->reach.graph.roots)
        add_place(&roots, profile->space, pointer->where, WORD_SIZE);
    vector_push(&sample->by_type, roots);
    range_list headers = {0};
    const struct scripts *scripts = &profile->holders.scripts;
    vector_for_each(memory, &scripts->heaps[0].blocks.memory) {
        for (uint64_t page = ROUND_UP(memory->start, SMALLEST_PAGE); page < memory->end;
             page += SMALLEST_PAGE)
            add_place(&headers, profile->space, page, 8 * (uint64_t)WORD_SIZE);
    }
    vector_push(&sample->by_type, headers);
}

static void check(const struct heap_profile *profile)
{
    const struct heap *heap = &profile->heap;
    const uint8_t *flags = profile->holders.scripts.graph.flags;
    for (uint32_t block = 0; block < heap->block_count; block++) {
        if ((block &&
             heap->blocks[block - 1].start + heap->blocks[block - 1].size > heap->blocks[block].start) ||
            (flags && flags[block] & SCRIPT_HELD &&
             reachability_is_lost(profile->reach.reachabilities[block])))
            abort();
    }
}

static void examine(struct sample *sample)
{
    AUTO(core) core;
    AUTO(heap_profile) profile = {0};
    struct error error;
    bool is_read = core_init(&core, sample->fd, root, &error) &&
                   heap_profile_init(&profile, &core.space, &error) &&
                   heap_profile_scan(&profile, false, -1, &error);
    if (!sample->by_type.count) {
        if (!is_read || !profile.holders.scripts.count || profile.holders.scripts.heaps[0].memory.damage)
            abort();
        list_places(sample, &profile);
    }
    if (is_read) {
        heap_profile_find_holders(&profile);
        check(&profile);
    }
}

// This is apart from the first run, which has a time limit.
// NOLINTNEXTLINE(misc-unused-parameters,readability-non-const-parameter): libFuzzer sets the signature
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    const char *folder = getenv("FUZZ_CORES");
    AUTO_FREE char *pattern = must_asprintf("%s/*", folder ? folder : "");
    glob_t found;
    if (!folder || glob(pattern, 0, NULL, &found) != 0)
        abort();
    root = open("/", O_PATH | O_DIRECTORY);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        AUTO_CLOSE int file = open(found.gl_pathv[i], O_RDONLY);
        vector_push(&samples, (struct sample){memfd_create("core", 0)});
        while (sendfile(vector_last(&samples)->fd, file, NULL, 1 << 30) > 0) {
        }
        examine(vector_last(&samples));
    }
    globfree(&found);
    return 0;
}

// Returns one word of a block, or an empty range.
static struct range choose_word(const struct sample *sample, struct cursor *input)
{
    const range_list *places = &sample->by_type.items[cursor_fixed(input, 2) % sample->by_type.count];
    uint64_t number = cursor_fixed(input, 2), word = cursor_fixed(input, 1);
    if (!places->count)
        return (struct range){0};
    struct range place = places->items[number % places->count];
    uint64_t offset = word % ((place.end - place.start) / WORD_SIZE) * WORD_SIZE;
    return (struct range){place.start + offset, place.start + offset + WORD_SIZE, place.value + offset};
}

static uint64_t value_for(const struct sample *sample, struct cursor *input, uint64_t old)
{
    uint64_t value = 0;
    switch (cursor_fixed(input, 1) % 6) {
    case 0:
        return choose_word(sample, input).start;
    case 1:
        pread_fully(sample->fd, &value, sizeof value, choose_word(sample, input).value);
        return value;
    case 2:
        return (uint64_t)sign_extend(cursor_fixed(input, 1), 8);
    case 3:
        return old ^ (uint64_t)1 << cursor_fixed(input, 1) % 64;
    case 4:
        return old + (uint64_t)sign_extend(cursor_fixed(input, 1), 8) * WORD_SIZE;
    default:
        return cursor_fixed(input, 8);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);
    struct sample *sample = &samples.items[cursor_fixed(&input, 1) % samples.count];
    AUTO_FREE VECTOR(struct change) changes = {0};
    while (cursor_left(&input)) {
        struct range word = choose_word(sample, &input);
        struct change change = {(off_t)word.value};
        if (!word.end || !pread_fully(sample->fd, &change.old, WORD_SIZE, word.value))
            continue;
        uint64_t value = value_for(sample, &input, change.old);
        if (pwrite(sample->fd, &value, WORD_SIZE, change.at) == WORD_SIZE)
            vector_push(&changes, change);
    }
    examine(sample);
    for (size_t i = changes.count; i-- > 0;) {
        if (pwrite(sample->fd, &changes.items[i].old, WORD_SIZE, changes.items[i].at) != WORD_SIZE)
            abort();
    }
    return 0;
}
