// patches_libc HOW ROUNDS: at the first line, writes a jump over libc's mmap, as other libraries do. In each
// of the rounds, it maps memory and checks that its own hook saw that.
#include "target.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/syscall.h>

typedef void *mapper(void *, size_t, int, int, int, off_t);

enum { MAPPINGS = 10, SIZE = 65536 };

static const char *how;
static uint8_t *entry, saved[12],
    own_jump[12] = {0x48, 0xb8, [10] = 0xff, 0xe0}; // movabs $hook, %rax;  jmp *%rax
static mapper *earlier_hook;
static _Thread_local volatile int seen;

static bool is(const char *wanted)
{
    return strcmp(how, wanted) == 0;
}

static void *own_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset)
{
    seen++;
    return earlier_hook ? earlier_hook(at, size, protection, flags, fd, offset)
                        : (void *)syscall(SYS_mmap, at, size, protection, flags, fd, offset);
}

static void protect(int protection)
{
    void *page = (void *)((uintptr_t)entry & ~4095UL);
    CHECK((is("syscall") ? syscall(SYS_mprotect, page, 8192, protection)
                         : mprotect(page, 8192, protection)) == 0);
}

static void write_code(const uint8_t *bytes, size_t size)
{
    protect(PROT_READ | PROT_WRITE | PROT_EXEC);
    memcpy(entry, bytes, size);
    if (!is("unprotected"))
        protect(PROT_READ | PROT_EXEC);
}

static uint8_t *target_of(const uint8_t *jump)
{
    int32_t distance;
    memcpy(&distance, jump + 1, sizeof distance);
    return (uint8_t *)jump + 5 + distance;
}

// Keeps the jump that it finds, and calls through that.
static void patch_with_trampoline(void)
{
    uint8_t *near = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    entry += *entry == 0xf3 ? 4 : 0; // endbr64
    CHECK(near != MAP_FAILED && *entry == 0xe9);
    earlier_hook = (mapper *)target_of(entry);
    memcpy(near, own_jump, sizeof own_jump);
    memcpy(own_jump, entry, sizeof own_jump);
    memcpy(own_jump + 1, &(int32_t){(int32_t)(near - entry - 5)}, 4);
    write_code(own_jump, 5);
}

static void count_event(int type, void *event, void *unused)
{
    (void)type, (void)event, (void)unused;
    seen++;
}

static void patch(void)
{
    enum { UCM_EVENT_MMAP = 1 };
    memcpy(own_jump + 2, &(mapper *){own_mmap}, 8);
    memcpy(saved, entry, sizeof saved);
    if (is("ucx")) {
        int (*set_handler)(int, int, void *, void *) =
            keep(dlsym(keep(dlopen("libucs.so.0", RTLD_NOW)), "ucm_set_event_handler"));
        CHECK((int8_t)set_handler(UCM_EVENT_MMAP, 0, count_event, NULL) == 0);
        CHECK(memcmp(saved, entry, sizeof saved) != 0);
    } else if (is("trampoline")) {
        patch_with_trampoline();
    } else {
        write_code(own_jump, sizeof own_jump);
    }
    if (is("undone"))
        write_code(saved, sizeof saved);
}

FRAME void map_some(void)
{
    seen = 0;
    for (int i = 0; i < MAPPINGS; i++)
        CHECK(mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    CHECK(seen == (is("undone") ? 0 : MAPPINGS));
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    how = argv[1];
    entry = keep(dlsym(RTLD_NEXT, "mmap"));
    begin();
    patch();
    say("done\n");
    for (long rounds = strtol(argv[2], NULL, 10); rounds > 0; rounds--) {
        wait_line();
        map_some();
        say("done\n");
    }
    wait_line();
    return 0;
}
