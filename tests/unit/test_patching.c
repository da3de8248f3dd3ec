// Plans patches for small functions, applies them here, and runs the result.
#include "share/elf/patch_plan.h"
#include "share/util/hash.h"
#include "tests/unit/unit.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define PAGE getpagesize()

enum { DATA_AT = 0x100, HELPER_AT = 0x80 };

typedef long function(long, long, long, long);

static int hook_calls;
static struct patch_plan plan;
static uint8_t *page;

static long hook(long a, long b, long c, long d, function *original)
{
    hook_calls++;
    return original(a, b, c, d) + 1000;
}

#define CODE(text) text, sizeof(text) - 1

// The function starts the page. Behind it lie a helper that returns its own return address, and data.
static bool plan_with(const char *code, size_t size, struct hook_call call, struct error *error)
{
    struct memory_map map;
    page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(page, 0xc3, PAGE);
    memcpy(page, code, size);
    memcpy(page + HELPER_AT, CODE("\x48\x8b\x04\x24\xc3"));
    memcpy(page + DATA_AT, (uintptr_t[]){77, (uintptr_t)page + HELPER_AT}, 16);
    plan = (struct patch_plan){0};
    assert_true(memory_map_init(&map, getpid()));
    bool planned = plan_add(&plan, &map, &(struct function_code){(uintptr_t)page, size, page}, call, error);
    memory_map_deinit(&map);
    return planned;
}

static bool plan_for(const char *code, size_t size, struct error *error)
{
    return plan_with(code, size, (struct hook_call){(uintptr_t)hook, 4}, error);
}

static void apply_plan(void)
{
    const struct patch *patch = plan.patches;
    assert_ptr_equal(mmap((void *)plan.pages[0], PAGE, PROT_READ | PROT_WRITE | PROT_EXEC,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
                     plan.pages[0]);
    memcpy((void *)patch->thunk, patch->code, sizeof patch->code);
    assert_memory_equal((void *)patch->site, patch->original, sizeof patch->original);
    memcpy((void *)patch->site, patch->jump, sizeof patch->jump);
    machine_flush_code(patch->thunk, sizeof patch->code);
    machine_flush_code(patch->site, sizeof patch->jump);
    hook_calls = 0;
}

static void assert_diverted(const char *code, size_t size)
{
    struct error error;
    assert_true(plan_for(code, size, &error));
    function *entry = (function *)page;
    long before[] = {entry(0, 0, 0, 0), entry(5, 0, 0, 0)};
    apply_plan();
    assert_int_equal(entry(0, 0, 0, 0), before[0] + 1000);
    assert_int_equal(entry(5, 0, 0, 0), before[1] + 1000);
    assert_int_equal(hook_calls, 2);
}

static void assert_refused(const char *code, size_t size, const char *reason)
{
    struct error error;
    assert_false(plan_for(code, size, &error));
    assert_non_null(strstr(error.text, reason));
}

UNIT_TEST(first_instructions_of_every_kind_are_moved)
{
    // test rdi, rdi; je +4; lea eax, [rdi+1]; ret; or eax, -1; ret
    assert_diverted(CODE("\x48\x85\xff\x74\x04\x8d\x47\x01\xc3\x83\xc8\xff\xc3"));
    // mov rax, [rip+data]; ret
    assert_diverted(CODE("\x48\x8b\x05\xf9\x00\x00\x00\xc3"));
    // cmp byte [rip+data], 77; sete al; movzx eax, al; ret
    assert_diverted(CODE("\x80\x3d\xf9\x00\x00\x00\x4d\x0f\x94\xc0\x0f\xb6\xc0\xc3"));
    // push rbx; call helper; pop rbx; ret
    assert_diverted(CODE("\x53\xe8\x7a\x00\x00\x00\x5b\xc3"));
    // push rbx; call [rip+helper's address]; pop rbx; ret
    assert_diverted(CODE("\x53\xff\x15\x01\x01\x00\x00\x5b\xc3"));
    // mov eax, edi; ret; padding
    assert_diverted(CODE("\x89\xf8\xc3\x0f\x1f\x00"));
    // endbr64; mov eax, edi; ret; padding
    assert_diverted(CODE("\xf3\x0f\x1e\xfa\x89\xf8\xc3\xcc\xcc"));
    assert_int_equal(plan.patches[0].site, page + 4);
}

UNIT_TEST(unsafe_functions_are_refused)
{
    assert_refused(CODE("\x89\xf8\xc3\x55\x48\x89\xe5"), "shorter than a jump");
    // xor eax, eax; again: inc eax; dec edi; jg again; ret
    assert_refused(CODE("\x31\xc0\xff\xc0\xff\xcf\x7f\xfa\xc3"), "branches into");
    // call rsi, which a thread could be about to return from
    assert_refused(CODE("\x53\xff\xd6\x5b\x90\xc3"), "cannot be moved");
    // jrcxz
    assert_refused(CODE("\xe3\x04\x90\x90\x90\x90\xc3"), "cannot be moved");
}

UNIT_TEST(a_thread_among_the_first_bytes_goes_on_in_the_thunk)
{
    // xor eax, eax; lea eax, [rdi+7]; ret
    assert_diverted(CODE("\x31\xc0\x8d\x47\x07\xc3"));
    uint64_t site = (uintptr_t)page;
    assert_int_equal(plan_moved_pc(&plan, site), site);
    assert_int_equal(plan_moved_pc(&plan, site + 5), site + 5);
    assert_int_equal(((function *)plan_moved_pc(&plan, site + 2))(3, 0, 0, 0), 10);
}

UNIT_TEST(many_functions_get_distinct_thunks_which_a_later_plan_reuses)
{
    enum { COUNT = 100, STRIDE = 16 };
    struct error error;
    struct memory_map map;
    assert_true(plan_for(CODE("\x90\x90\x90\x90\x90\xc3"), &error));
    memset(page, 0x90, PAGE);
    assert_true(memory_map_init(&map, getpid()));
    for (int attach = 0; attach < 2; attach++) {
        plan_reset(&plan, plan.page_count);
        for (size_t i = 0; i < COUNT; i++) {
            struct function_code code = {(uintptr_t)page + i * STRIDE, STRIDE, page + i * STRIDE};
            assert_true(plan_add(&plan, &map, &code, (struct hook_call){(uintptr_t)hook, 4}, &error));
            assert_true(plan.patches[i].wanted);
            assert_null(memory_map_find(&map, plan.patches[i].thunk));
            for (size_t earlier = 0; earlier < i; earlier++)
                assert_int_not_equal(plan.patches[earlier].thunk, plan.patches[i].thunk);
        }
        assert_int_equal(plan.patch_count, COUNT);
    }
    memory_map_deinit(&map);
}

// Patches a function that returns its first argument minus its second.
static function *with_bypass(enum bypass bypass, uint64_t datum)
{
    struct error error;
    // mov rax, rdi; sub rax, rsi; ret
    assert_true(plan_with(CODE("\x48\x89\xf8\x48\x29\xf0\xc3"),
                          (struct hook_call){(uintptr_t)hook, 4, .datum = datum, bypass}, &error));
    apply_plan();
    return (function *)page;
}

UNIT_TEST(a_size_within_the_countdown_bypasses_the_hook)
{
    static volatile uint64_t threads[1 << THREAD_BUCKET_BITS][(1 << THREAD_STATE_BITS) / 8];
    uint64_t key = thread_key_of((uintptr_t)__builtin_thread_pointer());
    volatile uint64_t *first = threads[thread_bucket_of(key)], *countdown = first + THREAD_COUNTDOWN_AT / 8;
    const long sizes[] = {0, 1, 3, 33, 99, 100, 101, 1L << 32, 1L << 61, -1};
    for (enum bypass bypass = BYPASS_MALLOC; bypass <= BYPASS_CALLOC; bypass++) {
        function *entry = with_bypass(bypass, (uintptr_t)threads);
        // The bucket's first state is another thread's.
        *first = key + 1;
        *countdown = 100;
        assert_int_equal(entry(3, 1, 0, 0), 2 + 1000);
        assert_int_equal(*countdown, 100);
        *first = key;
        for (size_t i = 0; i < LENGTH(sizes) * LENGTH(sizes); i++) {
            long a = sizes[i % LENGTH(sizes)], b = sizes[i / LENGTH(sizes)];
            uint64_t size = bypass == BYPASS_CALLOC ? (uint64_t)a * (uint64_t)b : (uint64_t)a;
            bool passes = size > 0 && size < 100;
            *countdown = 100;
            assert_int_equal(entry(a, b, 0, 0), a - b + (passes ? 0 : 1000));
            assert_int_equal(*countdown, passes ? 100 - size : 100);
        }
    }
}

UNIT_TEST(a_free_reaches_the_hook_only_if_its_bucket_has_samples)
{
    static volatile uint8_t filter[SAMPLE_BUCKETS];
    function *entry = with_bypass(BYPASS_FREE, (uintptr_t)filter);
    for (uint64_t i = 0; i < 10000; i++) {
        long block = (long)(hash_pair(i, 0) >> 1);
        assert_int_equal(entry(block, 0, 0, 0), block);
        filter[sample_bucket_of((uint64_t)block)] = 0x80;
        assert_int_equal(entry(block, 0, 0, 0), block + 1000);
        filter[sample_bucket_of((uint64_t)block)] = 0;
    }
}

UNIT_TEST(a_realloc_of_nothing_goes_to_malloc)
{
    function *entry = with_bypass(BYPASS_EMPTY_REALLOC, (uintptr_t)labs);
    assert_int_equal(entry(0, -7, 0, 0), 7);
    assert_int_equal(entry(9, 7, 0, 0), 2 + 1000);
}

UNIT_TEST(only_calls_that_the_library_watches_reach_the_hook_on_syscall)
{
    function *entry = with_bypass(BYPASS_SYSCALL, 0);
    for (long number = 0; number < 1000; number++) {
        bool is_hooked = number == SYS_seccomp || number == SYS_prctl || number == SYS_unshare ||
                         number == SYS_clone3 || number == SYS_mprotect ||
                         (number >= SYS_clone && number <= SYS_execve) ||
                         (number >= SYS_setns && number <= SYS_execveat);
        assert_int_equal(entry(number, 0, 0, 0), number + (is_hooked ? 1000 : 0));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(first_instructions_of_every_kind_are_moved),
        cmocka_unit_test(unsafe_functions_are_refused),
        cmocka_unit_test(a_thread_among_the_first_bytes_goes_on_in_the_thunk),
        cmocka_unit_test(many_functions_get_distinct_thunks_which_a_later_plan_reuses),
        cmocka_unit_test(a_size_within_the_countdown_bypasses_the_hook),
        cmocka_unit_test(a_free_reaches_the_hook_only_if_its_bucket_has_samples),
        cmocka_unit_test(a_realloc_of_nothing_goes_to_malloc),
        cmocka_unit_test(only_calls_that_the_library_watches_reach_the_hook_on_syscall),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
