// Fuzzes the walk of jemalloc's heap. The input's first byte chooses the version, and the rest overwrites
// words of a valid heap. The space is a sparse file, since the radix tree alone takes 4 MiB.
#include "share/util/cursor.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/small_core.h"

enum { MIB = 1 << 20, MODULE = 0x100000, ROOT = MODULE + PAGE, BASE = 4 * MIB, HEAP = 8 * MIB };
enum { DESCRIPTORS = BASE + 256, LEAF = BASE + PAGE, ENTRIES = LEAF + HEAP / PAGE * WORD_SIZE };
enum { SLAB = HEAP, SLOTS = SLAB + PAGE, LARGE = SLOTS + 5 * PAGE, DIRTY = LARGE + 5 * PAGE };
enum { THREAD = 9 * MIB, LINK = THREAD + 1024, BINS = LINK + 64, END = THREAD + PAGE };
enum { SMALL_CLASS = 4, LARGE_CLASS = 36, NO_CLASS = 232, FIRST_SLOT = SLOTS + 2048 };

static const uint64_t pages[] = {MODULE, ROOT, BASE, ENTRIES, SLAB, SLOTS, THREAD};
static uint64_t memory[LENGTH(pages)][PAGE_WORDS];
static VECTOR(uint64_t) places; // of the words that the valid heap has set

static uint64_t *word_of(uint64_t address)
{
    size_t page = 0;
    while (address - pages[page] >= PAGE)
        page++;
    return &memory[page][address % PAGE / WORD_SIZE];
}

static void set(uint64_t address, uint64_t value)
{
    *word_of(address) = value;
    vector_push(&places, address);
}

static void put_extent(bool is_old, uint64_t number, uint64_t address, uint64_t page_count,
                       uint64_t size_class)
{
    uint64_t descriptor = DESCRIPTORS + number * 128, is_slab = size_class == SMALL_CLASS;
    uint64_t entry = size_class << 48 | descriptor | is_slab, first = LEAF + address / PAGE * WORD_SIZE;
    uint64_t class_and_free = size_class | (is_slab ? 60 << 8 : 0), state = size_class == NO_CLASS;
    set(descriptor,
        is_slab << 12 | (is_old ? state << 16 | class_and_free << 18 : state << 17 | class_and_free << 20));
    set(descriptor + 8, address);
    set(descriptor + 16, page_count * PAGE);
    set(descriptor + 64, is_slab ? ~(uint64_t)15 : 0);
    set(first, entry);
    set(first + (page_count - 1) * WORD_SIZE, entry);
}

// Each bin has two slots. One holds the slab's last used block.
static void put_cache(bool is_old)
{
    uint64_t end = FIRST_SLOT;
    for (uint64_t bin = 0; bin < LARGE_CLASS; bin++) {
        uint64_t at = BINS + bin * 24, count = bin == SMALL_CLASS;
        end += 16;
        set(at, is_old ? count << 32 : end - count * WORD_SIZE);
        set(at + 16, is_old ? end : (end & 0xffff) << 32 | ((end - 16) & 0xffff) << 16);
        if (count)
            set(end - WORD_SIZE, SLAB + 192);
    }
    set(end, 0xa7a7a7a7a7a7a7a7);
    set(BASE + 2048, LINK);
    set(LINK, LINK);
    set(LINK + 16, BINS);
    set(LINK + (is_old ? 32 : 24), BASE + 2048);
}

static void build(bool is_old)
{
    memset(memory, 0, sizeof memory);
    places.count = 0;
    set(BASE, 4 * (uint64_t)MIB);
    set(BASE + 24, BASE + 3 * MIB);
    set(BASE + 32, MIB);
    set(ROOT, LEAF);
    put_extent(is_old, 0, SLAB, 1, SMALL_CLASS);
    put_extent(is_old, 1, SLOTS + 64, 5, LARGE_CLASS);
    put_extent(is_old, 2, LARGE + 128, 5, LARGE_CLASS);
    put_extent(is_old, 3, DIRTY, 2, NO_CLASS);
    put_cache(is_old);
    // The first block holds the second and the large one. Only the cached one points to the third.
    set(MODULE, SLAB);
    set(SLAB, SLAB + 64);
    set(SLAB + 8, LARGE + 128);
    set(SLAB + 192, SLAB + 128);
    set(THREAD + 256, 0);
}

static void change(struct cursor *input)
{
    uint64_t place = places.items[cursor_fixed(input, 1) % places.count];
    uint64_t kind = cursor_fixed(input, 1), number = cursor_fixed(input, 2);
    uint64_t *word = word_of(kind & 128 ? place ^ WORD_SIZE : place),
             other = places.items[number % places.count];
    uint64_t values[] = {other, *word_of(other), number % 256, *word ^ (uint64_t)1 << number % 64,
                         *word + (uint64_t)sign_extend(number, 16)};
    *word = kind % 6 < LENGTH(values) ? values[kind % 6] : cursor_fixed(input, 8);
}

static void add_region(struct space *space, int file, uint64_t start, uint64_t end, unsigned flags)
{
    vector_push(&space->regions,
                (struct region){start, end, 0, flags | REGION_READABLE | REGION_WRITABLE,
                                flags & REGION_FILE ? "/lib.so" : "", file, start, end - start, -1});
}

static void walk(bool is_intact)
{
    AUTO_CLOSE int file = memfd_create("space", 0);
    struct space space;
    struct heap_profile profile;
    struct error error;
    for (size_t i = 0; i < LENGTH(pages); i++) {
        if (pwrite(file, memory[i], PAGE, (off_t)pages[i]) != PAGE)
            abort();
    }
    space_init(&space);
    add_region(&space, file, MODULE, ROOT, REGION_FILE);
    add_region(&space, file, ROOT, ROOT + 2 * MIB, 0);
    add_region(&space, file, BASE, THREAD, 0);
    add_region(&space, file, THREAD, END, 0);
    vector_push(&space.threads, (struct thread_registers){.sp = THREAD + 256, .syscall = is_intact ? 0 : -1});
    if (heap_profile_init(&profile, &space, &error) && heap_profile_scan(&profile, true, -1, &error)) {
        check_heap_profile(&profile, false);
        if (is_intact && (profile.heap.block_count != 4 || profile.heap.arenas.items[0].cached_bytes != 64 ||
                          profile.reach.reachabilities[2] != REACH_UNREFERENCED))
            abort();
    } else if (is_intact) {
        abort();
    }
    heap_profile_deinit(&profile);
    space_deinit(&space);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);
    build(cursor_fixed(&input, 1) % 2);
    while (cursor_left(&input))
        change(&input);
    walk(size <= 1);
    return 0;
}
