// generated_code WHEN HOW: leaks 1000 bytes below each of many generated functions, which keep no frame
// pointer. Their unwind data is registered "early", before the program is ready, or "late"; as a "section",
// with an "object" or in a "list". Then each function is replaced by one with a larger frame, which leaks 10
// bytes. With LOADS_LIBGCC, the program opens libgcc_s only when it needs it.
#include "target.h"

#include <dlfcn.h>
#include <sys/mman.h>

enum { FUNCTIONS = 400, CODE_SIZE = 16 };

#ifdef LOADS_LIBGCC
#define LIBGCC(name) ((void (*)(void *, void *))keep(dlsym(keep(dlopen("libgcc_s.so.1", RTLD_NOW)), #name)))
#else
#define LIBGCC(name) name
void __register_frame(void *, void *), __register_frame_info(void *, void *),
    __deregister_frame(void *, void *), __register_frame_info_table(void *, void *),
    __deregister_frame_info(void *, void *);
#endif

struct __attribute__((packed, aligned(8))) section {
    uint8_t common_entry[24];
    uint32_t length, distance;
    uint64_t start, size;
    uint8_t instructions[8];
    uint32_t end;
};

static struct function {
    struct section *section, *list[2];
    void *object[16];
} functions[FUNCTIONS];
static uint8_t (*code)[CODE_SIZE];
static const char *how;

static void generate(size_t index, uint8_t frame)
{
    // sub $frame, %rsp; call *%rdi; add $frame, %rsp; ret
    const uint8_t bytes[] = {0x48, 0x83, 0xec, frame, 0xff, 0xd7, 0x48, 0x83, 0xc4, frame, 0xc3};
    struct function *function = &functions[index];
    memcpy(code[index], bytes, sizeof bytes);
    function->section = function->list[0] =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *function->section =
        (struct section){{20, 0, 0, 0, 0, 0, 0, 0, 1, 'z', 'R', 0, 1, 0x78, 16, 1, 0, 0x0c, 7, 8, 0x90, 1},
                         28,
                         28,
                         (uintptr_t)code[index],
                         sizeof bytes,
                         {0, 0x44, 0x0e, (uint8_t)(frame + 8), 0x46, 0x0e, 8}};
    if (strcmp(how, "section") == 0)
        LIBGCC(__register_frame)(function->section, NULL);
    else if (strcmp(how, "object") == 0)
        LIBGCC(__register_frame_info)(function->section, function->object);
    else
        LIBGCC(__register_frame_info_table)(function->list, function->object);
}

static void discard(struct function *function)
{
    void *data = strcmp(how, "list") == 0 ? (void *)function->list : function->section;
    if (strcmp(how, "section") == 0)
        LIBGCC(__deregister_frame)(data, NULL);
    else
        LIBGCC(__deregister_frame_info)(data, NULL);
    CHECK(mprotect(function->section, 4096, PROT_NONE) == 0);
}

FRAME void leak_below_first(void)
{
    keep(malloc(1000));
}

FRAME void leak_below_second(void)
{
    keep(malloc(10));
}

FRAME void run_generated(void (*leak)(void))
{
    for (size_t i = 0; i < FUNCTIONS; i++)
        ((void (*)(void (*)(void)))code[i])(leak);
}

void *_Unwind_Find_FDE(void *pc, void *bases);

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    int is_early = strcmp(argv[1], "early") == 0;
    how = argv[2];
    code = mmap(NULL, FUNCTIONS * sizeof *code, PROT_READ | PROT_WRITE | PROT_EXEC,
                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!is_early)
        begin();
    for (size_t i = 0; i < FUNCTIONS; i++) {
        generate(i, 24);
        // As an exception would, this makes libgcc sort what it has so far.
        if (i == FUNCTIONS / 2)
            LIBGCC(_Unwind_Find_FDE)(code[0] + 5, (void *[3]){0});
    }
    if (is_early)
        begin();
    run_generated(leak_below_first);
    for (size_t i = 0; i < FUNCTIONS; i++) {
        discard(&functions[i]);
        generate(i, 56);
    }
    run_generated(leak_below_second);
    return finish();
}
