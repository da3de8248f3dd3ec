// Compares the library's unwinder and its shortcuts with libunwind, on random call paths through real
// libraries.
#include "preload/base/module.h"
#include "preload/unwind/shortcuts.h"
#include "share/protocol/wire.h"
#include "tests/unit/unit.h"

#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>
#define UNW_LOCAL_ONLY
#include <libunwind.h>
#define ZSTD_STATIC_LINKING_ONLY
#include <zstd.h>

#define FRAME __attribute__((noinline, noipa)) static
#define NO_TAIL_CALL() __asm__ volatile("" : : : "memory")

enum { PAGE = MACHINE_MAX_PAGE_SIZE };

static struct code_map code;
static struct unwinder unwinder, forgetful_unwinder;
static struct shortcuts shortcuts;
static struct fingerprints fingerprints;
static struct random choices;
static size_t comparisons, frames_walked, frames_seen, shortcuts_taken, guesses_refused;

static void start_thread_state(bool main_thread)
{
    unwinder_init(&unwinder, &code, main_thread);
    unwinder_init(&forgetful_unwinder, &code, main_thread);
    shortcuts_forget(&shortcuts);
}

static int map_modules(void **state __attribute__((unused)))
{
    page_size = (size_t)getpagesize();
    code_map_init(&code);
    fingerprints_init(&fingerprints);
    for (const struct link_map *link = _r_debug.r_map; link; link = link->l_next) {
        struct loaded_module module;
        if (!module_init(&module, link))
            return 1;
        struct eh_frame_tables tables = module_unwind_tables(&module);
        if (!code_map_add(&code, module.image.code_start, module.image.code_end, &tables, module.image.start))
            return 1;
    }
    return 0;
}

static size_t frame_count(void)
{
    return (size_t)(unwinder.leaf - unwinder.frames);
}

// The unwinder has just walked from `frame`.
static void compare_shortcut(const uintptr_t *frame)
{
    shortcuts.credit = MOST_CREDIT;
    uint64_t guess = shortcuts_guess(&shortcuts, &fingerprints, &code, frame);
    uint64_t found = shortcuts_find(&shortcuts, &fingerprints, guess);
    shortcuts_taken += found != 0;
    guesses_refused += guess && !found;
    uint64_t fingerprint = found ? 0 : shortcuts_learn(&shortcuts, &fingerprints, &unwinder, frame);
    if (found)
        assert_int_equal(found, unwinder.leaf->hash);
    else if (fingerprint)
        fingerprints_enter(&fingerprints, fingerprint, unwinder.leaf->hash);
}

FRAME void compare_with_libunwind(void)
{
    struct registers caller = CALLER_REGISTERS();
    unw_context_t context;
    unw_cursor_t cursor;
    struct native_frame *walked = unwinder.frames + UNWIND_MAX_DEPTH - 255;
    memset(walked, 0, 256 * sizeof *walked);
    uint64_t hash = unwinder_capture(&unwinder, caller.ip, caller.sp, caller.bp);
    forgetful_unwinder.generation = 0;
    assert_int_equal(hash, unwinder_capture(&forgetful_unwinder, caller.ip, caller.sp, caller.bp));
    assert_int_equal(unwinder.frames[0].hash, WIRE_ROOT_WHOLE);
    compare_shortcut(__builtin_frame_address(0));

    unw_getcontext(&context);
    unw_init_local(&cursor, &context);
    const struct native_frame *frame = unwinder.leaf;
    for (; unw_step(&cursor) > 0; frame--) {
        unw_word_t ip;
        unw_get_reg(&cursor, UNW_REG_IP, &ip);
        if (!ip)
            break;
        assert_true(frame > unwinder.frames);
        // This libunwind says "signal frame" of the frame that was interrupted.
        assert_int_equal(frame->ip, ip + (unw_is_signal_frame(&cursor) > 0));
    }
    assert_ptr_equal(frame, unwinder.frames);
    comparisons++;
    frames_seen += frame_count();
    for (size_t i = 0; i < 256; i++)
        frames_walked += walked[i].ip != 0;
}

static void descend(void);
static int depth_left;

FRAME void plain(void)
{
    descend();
    NO_TAIL_CALL();
}

// This frame is addressed through bp, and stale return addresses of earlier paths stay intact inside it.
FRAME void with_alloca(void)
{
    char *space = alloca(16 * random_below(&choices, 8));
    __asm__ volatile("" : : "r"(space));
    descend();
    NO_TAIL_CALL();
}

FRAME void with_bp_as_scratch(void)
{
    __asm__ volatile("mov $1, %%ebp" : : : "rbp");
    descend();
    NO_TAIL_CALL();
}

FRAME void with_large_frame(void)
{
    char space[3 * PAGE];
    __asm__ volatile("" : : "r"(space));
    descend();
    NO_TAIL_CALL();
}

// Alignment with alloca, and arguments on the stack, make gcc describe the frame by an expression.
FRAME void realigned(long a, long b, long c, long d, long e, long f, long size)
{
    _Alignas(64) char aligned[64];
    char *space = alloca((size_t)(a + b + c + d + e + f + size));
    __asm__ volatile("" : : "r"(aligned), "r"(space));
    descend();
    __asm__ volatile("" : : "m"(size));
}

FRAME void through_realigned(void)
{
    realigned(0, 0, 0, 0, 0, 0, 32);
    NO_TAIL_CALL();
}

static int compare_and_descend(const void *a, const void *b)
{
    descend();
    return *(const int *)a - *(const int *)b;
}

FRAME void through_qsort(void)
{
    qsort((int[]){2, 1}, 2, sizeof(int), compare_and_descend);
    NO_TAIL_CALL();
}

static int descend_once(struct dl_phdr_info *module, size_t size, void *unused)
{
    (void)module, (void)size, (void)unused;
    descend();
    return 1;
}

FRAME void through_dl_iterate_phdr(void)
{
    dl_iterate_phdr(descend_once, NULL);
    NO_TAIL_CALL();
}

static void descend_on_signal(int number)
{
    (void)number;
    descend();
    NO_TAIL_CALL();
}

FRAME void through_signal(void)
{
    sigaction(SIGUSR1,
              &(struct sigaction){.sa_handler = descend_on_signal, .sa_flags = SA_NODEFER | SA_ONSTACK},
              NULL);
    raise(SIGUSR1);
    NO_TAIL_CALL();
}

static void descend(void)
{
    static void (*const common[])(void) = {
        plain, with_alloca, with_alloca, with_bp_as_scratch, with_large_frame, through_qsort};
    static void (*const rare[])(void) = {through_realigned, through_dl_iterate_phdr, through_signal};
    compare_with_libunwind();
    depth_left--;
    for (uint64_t calls = depth_left > 0 ? 1 + (random_below(&choices, 3) == 0) : 0; calls > 0; calls--)
        (random_below(&choices, 40) ? common[random_below(&choices, LENGTH(common))]
                                    : rare[random_below(&choices, LENGTH(rare))])();
    depth_left++;
}

static void *walk_random_paths(void *is_main)
{
    static char alternate[1 << 20];
    start_thread_state(is_main != NULL);
    for (uint64_t seed = 0; seed < 60; seed++) {
        sigaltstack(&(stack_t){alternate, seed % 2 ? SS_DISABLE : 0, sizeof alternate}, NULL);
        choices.state = seed << 32;
        depth_left = 13;
        descend();
    }
    return NULL;
}

UNIT_TEST(random_paths_agree_and_are_mostly_not_walked)
{
    pthread_t thread;
    walk_random_paths(&thread);
    assert_int_equal(pthread_create(&thread, NULL, walk_random_paths, NULL), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_true(comparisons > 5000);
    assert_true(frames_walked < frames_seen / 2);
}

// Short paths come back often, and many share a stack pointer, stale return addresses and all.
UNIT_TEST(shortcuts_are_taken_only_where_they_are_right)
{
    start_thread_state(true);
    shortcuts_taken = guesses_refused = 0;
    choices.state = 1;
    for (int round = 0; round < 4000; round++) {
        depth_left = 5;
        descend();
    }
    assert_true(shortcuts_taken > 5000);
    assert_true(guesses_refused > 1000);
}

FRAME void compare_below_alloca(void)
{
    char *space = alloca(16 + choices.state);
    __asm__ volatile("" : : "r"(space));
    compare_with_libunwind();
    NO_TAIL_CALL();
}

static void *compare_twice(void *unused)
{
    start_thread_state(false);
    for (volatile int turn = 0; turn < 2; turn++)
        compare_below_alloca();
    return unused;
}

UNIT_TEST(threads_share_fingerprints_although_frame_pointers_differ)
{
    static _Alignas(PAGE) char stacks[2][256 << 10];
    static struct fingerprints after_the_first;
    choices.state = shortcuts_taken = 0;
    for (size_t i = 0; i < LENGTH(stacks); i++) {
        pthread_t thread;
        pthread_attr_t attributes;
        memcpy(&after_the_first, &fingerprints, sizeof fingerprints);
        pthread_attr_init(&attributes);
        pthread_attr_setstack(&attributes, stacks[i], sizeof stacks[i]);
        assert_int_equal(pthread_create(&thread, &attributes, compare_twice, NULL), 0);
        assert_int_equal(pthread_join(thread, NULL), 0);
    }
    assert_int_equal(shortcuts_taken, 2);
    assert_memory_equal(&after_the_first, &fingerprints, sizeof fingerprints);
}

static uint64_t guess_and_learn(const uintptr_t *frame)
{
    struct registers caller = platform_registers_above(frame);
    uint64_t guess = shortcuts_guess(&shortcuts, &fingerprints, &code, frame);
    unwinder_capture(&unwinder, caller.ip, caller.sp, caller.bp);
    uint64_t fingerprint = shortcuts_learn(&shortcuts, &fingerprints, &unwinder, frame);
    assert_true(fingerprint && (!guess || guess == fingerprint));
    return guess;
}

UNIT_TEST(fingerprints_follow_the_set_of_modules)
{
    const uintptr_t *frame = __builtin_frame_address(0);
    start_thread_state(true);
    shortcuts.credit = MOST_CREDIT;
    assert_false(guess_and_learn(frame));
    uint64_t before = guess_and_learn(frame);
    struct code_module *module = code_map_add(&code, PAGE, 2L * PAGE, &(struct eh_frame_tables){0}, 1);
    assert_false(guess_and_learn(frame));
    assert_int_not_equal(guess_and_learn(frame), before);
    code_map_remove(&code, module);
    assert_false(guess_and_learn(frame));
    assert_true(before && guess_and_learn(frame) == before);
}

static void *allocate_for_zstd(void *unused, size_t size)
{
    (void)unused;
    compare_with_libunwind();
    return malloc(size);
}

static void *allocate_for_zlib(void *unused, unsigned count, unsigned size)
{
    return allocate_for_zstd(unused, (size_t)count * size);
}

static void release(void *unused, void *block)
{
    (void)unused;
    compare_with_libunwind();
    free(block);
}

UNIT_TEST(allocations_inside_zstd_and_zlib_agree)
{
    static char input[1 << 16], output[1 << 17];
    size_t before = comparisons;
    start_thread_state(true);
    for (int level = 1; level <= 9; level++) {
        ZSTD_CCtx *zstd = ZSTD_createCCtx_advanced((ZSTD_customMem){allocate_for_zstd, release, NULL});
        ZSTD_CCtx_loadDictionary(zstd, input, 4096);
        ZSTD_CCtx_setParameter(zstd, ZSTD_c_compressionLevel, level);
        assert_false(ZSTD_isError(ZSTD_compress2(zstd, output, sizeof output, input, sizeof input)));
        ZSTD_freeCCtx(zstd);
        z_stream zlib = {.zalloc = allocate_for_zlib, .zfree = release};
        assert_int_equal(deflateInit(&zlib, level), Z_OK);
        deflateEnd(&zlib);
    }
    assert_true(comparisons - before > 100);
}

static volatile size_t interruptions;

static void compare_on_signal(int number)
{
    (void)number;
    struct registers caller = CALLER_REGISTERS();
    unwinder_capture(&unwinder, caller.ip, caller.sp, caller.bp);
    // A PLT entry's rule is an expression that we do not follow; such a stack is marked.
    if (unwinder.frames[0].hash == WIRE_ROOT_WHOLE) {
        compare_with_libunwind();
        interruptions++;
    }
}

// Covers prologues, epilogues and leaf functions, where no call ever returns to.
UNIT_TEST(interruptions_of_zlib_anywhere_agree)
{
    static unsigned char input[1 << 16], output[1 << 17];
    timer_t timer;
    start_thread_state(true);
    for (size_t i = 0; i < sizeof input; i++)
        input[i] = (unsigned char)random_below(&choices, 7);
    signal(SIGALRM, compare_on_signal);
    assert_int_equal(timer_create(CLOCK_MONOTONIC, NULL, &timer), 0);
    timer_settime(timer, 0, &(struct itimerspec){{0, 500000}, {0, 500000}}, NULL);
    for (int round = 0; round < 100000 && interruptions < 500; round++)
        compress2(output, &(uLongf){sizeof output}, input, sizeof input, round % 10);
    timer_delete(timer);
    assert_true(interruptions >= 500);
}

static void recurse(int depth);

FRAME void capture_both_ways(void)
{
    struct registers caller = CALLER_REGISTERS();
    forgetful_unwinder.generation = 0;
    assert_int_equal(unwinder_capture(&unwinder, caller.ip, caller.sp, caller.bp),
                     unwinder_capture(&forgetful_unwinder, caller.ip, caller.sp, caller.bp));
    assert_int_equal(frame_count(), forgetful_unwinder.leaf - forgetful_unwinder.frames);
}

FRAME void recurse_with_alloca(int depth)
{
    char *space = alloca(16 + (size_t)depth % 2);
    __asm__ volatile("" : : "r"(space));
    recurse(depth - 1);
    NO_TAIL_CALL();
}

// Below this depth, one frame in three is addressed through bp.
static int turning_depth;

FRAME void recurse(int depth)
{
    if (!depth)
        capture_both_ways();
    else if (depth < turning_depth && depth % 3 == 2)
        recurse_with_alloca(depth - 1);
    else
        recurse(depth - 1);
    NO_TAIL_CALL();
}

// The kept part of the last stack and the frames of a new walk share one array, and must not collide.
UNIT_TEST(a_stack_is_cut_at_the_limit_whatever_is_kept_of_the_last)
{
    size_t base = 0, cuts = 0, at_the_limit = 0;
    start_thread_state(true);
    choices.state = 1;
    for (int round = 0; round < 2000; round++) {
        int depth = round % 4 ? UNWIND_MAX_DEPTH - (int)base - 8 + (int)random_below(&choices, 16)
                              : (int)random_below(&choices, 1 + (round > 0) * 2L * UNWIND_MAX_DEPTH);
        turning_depth = (int)random_below(&choices, UNWIND_MAX_DEPTH);
        recurse(depth);
        base = round ? base : frame_count();
        bool is_cut = base + (size_t)depth > UNWIND_MAX_DEPTH;
        assert_int_equal(unwinder.frames[0].hash, is_cut ? WIRE_ROOT_CUT : WIRE_ROOT_WHOLE);
        assert_int_equal(frame_count(), is_cut ? UNWIND_MAX_DEPTH : base + (size_t)depth);
        cuts += is_cut;
        at_the_limit += base + (size_t)depth == UNWIND_MAX_DEPTH;
    }
    assert_true(cuts > 100 && at_the_limit > 10);
}

// The stack holds random words, real return addresses and pointers, and lies between pages that fault.
UNIT_TEST(garbage_never_leads_to_an_unmapped_read)
{
    enum { WORDS = 2 * PAGE / 8 };
    char *pages = mmap(NULL, 4L * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uintptr_t *stack = (uintptr_t *)(pages + PAGE);
    size_t unfinished = 0;
    assert_int_equal(mprotect(stack, 2L * PAGE, PROT_READ | PROT_WRITE), 0);
    start_thread_state(true);
    for (int round = 0; round < 3000; round++) {
        for (size_t i = 0; i < WORDS; i++) {
            const struct code_module *module = &code.modules[random_below(&choices, code.module_count)];
            const struct cache_entry *seen = &code.rules[random_below(&choices, RULE_CACHE_SIZE)];
            uintptr_t kinds[] = {random_below(&choices, UINT64_MAX),
                                 (uintptr_t)pages + 8 * random_below(&choices, 4L * PAGE / 8),
                                 module->start + random_below(&choices, module->end - module->start),
                                 seen->check ^ seen->value};
            stack[i] = kinds[random_below(&choices, LENGTH(kinds))];
        }
        unwinder_capture(&unwinder, stack[0], (uintptr_t)(stack + 1 + random_below(&choices, WORDS)),
                         stack[1]);
        unfinished += unwinder.frames[0].hash == WIRE_ROOT_UNFINISHED;
    }
    assert_true(unfinished > 1500);
    munmap(pages, 4L * PAGE);
}

static void a_module_may_have_a_whole_page_of_program_headers(void **state)
{
    (void)state;
    enum { COUNT = (MACHINE_MIN_PAGE_SIZE - sizeof(Elf64_Ehdr)) / sizeof(Elf64_Phdr) };
    static struct image {
        _Alignas(PAGE) Elf64_Ehdr header;
        Elf64_Phdr segments[COUNT];
        Elf64_Dyn dynamic;
    } image = {
        {.e_machine = MACHINE_ELF, .e_phoff = sizeof image.header, .e_phnum = COUNT},
        {{PT_LOAD, PF_R | PF_X, .p_memsz = sizeof image},
         {PT_DYNAMIC, .p_vaddr = offsetof(struct image, dynamic)}},
    };
    memcpy(image.header.e_ident, ELFMAG, SELFMAG);
    image.header.e_ident[EI_CLASS] = ELFCLASS64;
    struct link_map link = {.l_addr = (uintptr_t)&image, .l_ld = &image.dynamic};
    struct loaded_module module;
    assert_true(module_init(&module, &link));
    assert_int_equal(module.image.code_start, (uintptr_t)&image);
    assert_int_equal(module.image.code_end, (uintptr_t)(&image + 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_paths_agree_and_are_mostly_not_walked),
        cmocka_unit_test(shortcuts_are_taken_only_where_they_are_right),
        cmocka_unit_test(threads_share_fingerprints_although_frame_pointers_differ),
        cmocka_unit_test(fingerprints_follow_the_set_of_modules),
        cmocka_unit_test(allocations_inside_zstd_and_zlib_agree),
        cmocka_unit_test(interruptions_of_zlib_anywhere_agree),
        cmocka_unit_test(a_stack_is_cut_at_the_limit_whatever_is_kept_of_the_last),
        cmocka_unit_test(garbage_never_leads_to_an_unmapped_read),
        cmocka_unit_test(a_module_may_have_a_whole_page_of_program_headers),
    };
    return cmocka_run_group_tests(tests, map_modules, NULL);
}
