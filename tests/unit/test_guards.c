// Tests the checks that protect a root memattach from a less trusted program, each against the kernel's own
// answer.
#include "attach/inject/channel.h"
#include "share/linux/bpf.h"
#include "share/util/files.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static bool install_filter(struct sock_filter *code, size_t length)
{
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){(unsigned short)length, code}) ==
               0;
}

static int status_of(pid_t child)
{
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

enum { FILTER_LENGTH = 32 };

// Answers getppid with an errno that it works out from the arguments, and allows all else.
static void make_random_filter(struct sock_filter *code, struct random *random)
{
    static const unsigned short operations[] = {BPF_ADD, BPF_SUB, BPF_MUL, BPF_DIV, BPF_AND,
                                                BPF_OR,  BPF_XOR, BPF_LSH, BPF_RSH};
    static const unsigned short tests[] = {BPF_JEQ, BPF_JGT, BPF_JGE, BPF_JSET};
    struct sock_filter *at = code, *last_step = code + FILTER_LENGTH - 4;
    *at++ = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0);
    *at++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getppid, 1, 0);
    *at++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    *at++ = (struct sock_filter)BPF_STMT(BPF_ST, 3);
    *at++ = (struct sock_filter)BPF_STMT(BPF_MISC | BPF_TAX, 0);
    for (; at <= last_step; at++) {
        uint32_t constant = 1 + (uint32_t)random_below(random, 31);
        uint8_t skip = (uint8_t)random_below(random, (uint64_t)MINIMUM(last_step - at + 1, 3));
        const struct sock_filter steps[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args) + 4UL * (constant % 4)),
            BPF_STMT(BPF_ALU | BPF_K | operations[random_below(random, LENGTH(operations))], constant),
            BPF_STMT(BPF_ALU | BPF_X | (constant % 2 ? BPF_ADD : BPF_XOR), 0),
            BPF_STMT(BPF_ALU | BPF_NEG, 0),
            BPF_JUMP(BPF_JMP | (constant % 2 ? BPF_X : BPF_K) | tests[random_below(random, LENGTH(tests))],
                     constant, skip, 0),
            BPF_STMT(BPF_JMP | BPF_JA, skip),
            BPF_STMT(BPF_MISC | (constant % 2 ? BPF_TAX : BPF_TXA), 0),
            BPF_STMT(constant % 2 ? BPF_STX : BPF_LDX | BPF_MEM, 3),
        };
        *at = steps[random_below(random, LENGTH(steps))];
    }
    *at++ = (struct sock_filter)BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 0x3ff);
    *at++ = (struct sock_filter)BPF_STMT(BPF_ALU | BPF_OR | BPF_K, SECCOMP_RET_ERRNO | 0x400);
    *at = (struct sock_filter)BPF_STMT(BPF_RET | BPF_A, 0);
}

UNIT_TEST(seccomp_filters_give_the_kernels_verdict)
{
    struct random random = {11};
    for (int round = 0; round < 200; round++) {
        struct sock_filter code[FILTER_LENGTH];
        struct seccomp_data call = {SYS_getppid,
                                    .args = {random_below(&random, UINT64_MAX), random_below(&random, 64)}};
        make_random_filter(code, &random);
        uint32_t verdict = bpf_run(code, FILTER_LENGTH, &call);
        pid_t child = fork();
        if (child == 0)
            _exit(!install_filter(code, FILTER_LENGTH) ||
                  syscall(SYS_getppid, call.args[0], call.args[1]) != -1 ||
                  (SECCOMP_RET_ERRNO | (uint32_t)errno) != verdict);
        assert_int_equal(status_of(child), 0);
    }
}

static bool paths_stay_inside(int root, int inside)
{
    static const char *const to_inside[] = {"/etc/passwd", "../../../etc/passwd", "absolute",
                                            "climbing",    "up/etc/./passwd",     "//etc//passwd"};
    static const char *const to_nothing[] = {"loop", "/dev/null", "up/proc/self", "etc/passwd/x"};
    bool stay = true;
    for (size_t i = 0; i < LENGTH(to_inside); i++)
        stay &= same_file(locate_in_root(root, to_inside[i]), inside);
    for (size_t i = 0; i < LENGTH(to_nothing); i++)
        stay &= locate_in_root(root, to_nothing[i]) < 0;
    return stay && locate_in_root(root, "pipe") >= 0 && reopen_regular(locate_in_root(root, "pipe")) < 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *position)
{
    (void)status, (void)type, (void)position;
    return remove(path);
}

UNIT_TEST(no_link_leads_out_of_a_root_with_or_without_openat2)
{
    struct sock_filter no_openat2[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat2, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    char folder[] = "/tmp/memattach-test-XXXXXX";
    assert_non_null(mkdtemp(folder));
    int root = open(folder, O_PATH);
    assert_int_equal(mkdirat(root, "etc", 0700) | symlinkat("/etc/passwd", root, "absolute") |
                         symlinkat("../..", root, "up") |
                         symlinkat("../../../../etc/passwd", root, "climbing") |
                         symlinkat("loop", root, "loop") | mkfifoat(root, "pipe", 0600),
                     0);
    int inside = openat(root, "etc/passwd", O_CREAT | O_RDONLY, 0600);
    assert_true(paths_stay_inside(root, inside));
    pid_t child = fork();
    if (child == 0)
        _exit(!install_filter(no_openat2, LENGTH(no_openat2)) || !paths_stay_inside(root, inside));
    assert_int_equal(status_of(child), 0);
    assert_int_equal(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

UNIT_TEST(only_a_new_memfd_is_opened_for_writing)
{
    int fresh = memfd_create("fresh", MFD_ALLOW_SEALING), used = memfd_create("used", MFD_ALLOW_SEALING);
    assert_int_equal(write(used, "x", 1), 1);
    assert_true(same_file(channel_open_new_memfd(getpid(), fresh), fresh));
    assert_int_equal(channel_open_new_memfd(getpid(), used), -1);
    assert_int_equal(channel_open_new_memfd(getpid(), open("/tmp", O_TMPFILE | O_RDWR, 0600)), -1);
    assert_int_equal(channel_open_new_memfd(getpid(), open("/dev/shm", O_TMPFILE | O_RDWR, 0600)), -1);
    assert_int_equal(channel_open_new_memfd(getpid(), open("/dev/null", O_RDONLY)), -1);
}

UNIT_TEST(the_program_cannot_shrink_the_shared_memory_or_block_the_reader)
{
    struct channel channel;
    struct error error;
    struct stat status;
    int program_pipe;
    assert_true(channel_create(&channel, -1, &program_pipe, &error));
    assert_int_equal(ftruncate(channel.memory, 0), -1);
    assert_int_equal(fcntl(program_pipe, F_SETFL, 0), 0);
    assert_true(fcntl(channel.pipe, F_GETFL) & O_NONBLOCK);
    assert_int_equal(fstat(program_pipe, &status), 0);
    assert_int_equal(status.st_mode, S_IFIFO | 0600);
    assert_int_equal(status.st_nlink, 0);
    channel_deinit(&channel);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(seccomp_filters_give_the_kernels_verdict),
        cmocka_unit_test(no_link_leads_out_of_a_root_with_or_without_openat2),
        cmocka_unit_test(only_a_new_memfd_is_opened_for_writing),
        cmocka_unit_test(the_program_cannot_shrink_the_shared_memory_or_block_the_reader),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
