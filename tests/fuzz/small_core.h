// A valid core of a few pages, with one of each structure that the heap walk knows, for tests to damage.
// examine() runs a whole snapshot on the result.
#pragma once

#include "reader/heap/core.h"
#include "reader/snapshot/explain.h"
#include "reader/snapshot/trace.h"
#include "share/util/files.h"

#include <sys/mman.h>

enum { PAGE = SMALLEST_PAGE, PAGE_WORDS = PAGE / WORD_SIZE, SMALL_CORE_BLOCKS = 7, SMALL_CORE_LOST = 3 };
enum { CONSTANTS = 0x400000, DATA = 0x401000, MAIN_HEAP = 0x500000, THREAD_HEAP = 0x4000000 };
enum { MAPPED = 0x8000000, STACK = 0x9000000, CONTROL = STACK + 1024 };

static const uint64_t page_addresses[] = {CONSTANTS, DATA, MAIN_HEAP, THREAD_HEAP, MAPPED, STACK};

// NOLINTBEGIN(bugprone-macro-parentheses): it declares a member
#define NOTE(type, name) \
    struct __attribute__((packed)) { \
        Elf64_Nhdr header; \
        char owner[8]; \
        type content; \
    } name
// NOLINTEND(bugprone-macro-parentheses)

struct file_note {
    uint64_t count, page_size, ranges[2][3];
    char paths[16];
};

struct small_core {
    Elf64_Ehdr header;
    Elf64_Phdr segments[1 + LENGTH(page_addresses)];
    NOTE(struct elf_prstatus, thread);
    NOTE(struct elf_prpsinfo, process);
    NOTE(Elf64_auxv_t, page_size);
    NOTE(struct file_note, files);
    uint64_t pages[LENGTH(page_addresses)][PAGE_WORDS];
};

static inline uint64_t *word_at(struct small_core *core, uint64_t address)
{
    size_t page = 0;
    while (address - page_addresses[page] >= PAGE)
        page++;
    return &core->pages[page][address % PAGE / WORD_SIZE];
}

#define PUT(core, address, ...) \
    memcpy(word_at(core, address), (uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}))

static inline void put_arena(struct small_core *core, uint64_t arena, uint64_t top, uint64_t next)
{
    PUT(core, arena + 96, top);
    for (uint64_t bin = arena + 96; bin < arena + 96 + 2032; bin += 16)
        PUT(core, bin + 16, bin, bin);
    PUT(core, arena + 2160, next, 0, 1, PAGE, PAGE);
}

static inline void put_heaps(struct small_core *core)
{
    enum { CACHE = MAIN_HEAP + 16, CACHED = CACHE + 656, FAST = CACHED + 32, OBJECT = FAST + 32 };
    enum { FREE = OBJECT + 48, HELD = FREE + 160, RING = THREAD_HEAP + 2272 };
    put_arena(core, DATA, HELD + 16, THREAD_HEAP + 48);
    PUT(core, DATA + 16, FAST - 16);
    PUT(core, DATA + 2400, 1 | (uint64_t)65536 << 32, 1, PAGE, PAGE, 0, OBJECT);
    PUT(core, CACHE - 8, 657, 1);
    PUT(core, CACHE + 128, CACHED);
    PUT(core, CACHED - 8, 33, CACHED >> 12);
    PUT(core, FAST - 8, 33, FAST >> 12);
    PUT(core, OBJECT - 8, 49, CONSTANTS + 16, HELD);
    PUT(core, FREE - 8, 161);
    PUT(core, HELD - 16, 160, 32);
    PUT(core, HELD + 24, (MAIN_HEAP + PAGE - HELD - 16) | 1);
    PUT(core, THREAD_HEAP, THREAD_HEAP + 48, 0, PAGE, PAGE);
    put_arena(core, THREAD_HEAP + 48, RING + 80, DATA);
    PUT(core, RING - 8, 37, RING + 32, 0, 0, 37, RING, 0, 0, 37, 0, 0, 0,
        (THREAD_HEAP + PAGE - RING - 80) | 1);
    PUT(core, MAPPED, 0, PAGE | 2);
    PUT(core, STACK + 512, RING + 64);
    // These are glibc's thread-local data, the control block, and the table that leads to the former.
    PUT(core, CONTROL - 16, CACHE, DATA, CONTROL, CONTROL + 3024, CONTROL, STACK, PAGE, 0);
    PUT(core, CONTROL + 3008, 1, 0, 0, 0, CONTROL - 16);
    // These are a vtable, its type_info, the same two for the type_info's own class, and the two names.
    PUT(core, CONSTANTS, 0, CONSTANTS + 24, 0, CONSTANTS + 56, CONSTANTS + 80, 0, CONSTANTS + 64, 0, 0,
        CONSTANTS + 96);
    stpcpy((char *)word_at(core, CONSTANTS + 80), "N2ui6WidgetIiEE");
    stpcpy((char *)word_at(core, CONSTANTS + 96), "N10__cxxabiv117__class_type_infoE");
}

static inline void small_core_init(struct small_core *core)
{
    *core = (struct small_core){
        .header = {{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64},
                   ET_CORE,
                   MACHINE_ELF,
                   .e_phoff = sizeof core->header,
                   .e_phentsize = sizeof(Elf64_Phdr),
                   .e_phnum = LENGTH(core->segments)},
        .segments = {{PT_NOTE, .p_offset = offsetof(struct small_core, thread),
                      .p_filesz = sizeof core->thread + sizeof core->process + sizeof core->page_size +
                                  sizeof core->files}},
        .thread = {{5, sizeof(struct elf_prstatus), NT_PRSTATUS}, "CORE"},
        .process = {{5, sizeof(struct elf_prpsinfo), NT_PRPSINFO}, "CORE", {.pr_fname = "small"}},
        .page_size = {{5, sizeof(Elf64_auxv_t), NT_AUXV}, "CORE", {AT_PAGESZ, {PAGE}}},
        .files = {{5, sizeof(struct file_note), NT_FILE},
                  "CORE",
                  {2, PAGE, {{CONSTANTS, DATA, 0}, {DATA, DATA + PAGE, 1}}, "/lib.so\0/lib.so"}},
    };
    struct user_regs_struct registers = {.rsp = STACK + 256, .fs_base = CONTROL};
    memcpy((char *)&core->thread + offsetof(__typeof__(core->thread), content.pr_reg), &registers,
           sizeof registers);
    for (size_t i = 0; i < LENGTH(page_addresses); i++)
        core->segments[1 + i] = (Elf64_Phdr){PT_LOAD,
                                             i ? PF_R | PF_W : PF_R,
                                             offsetof(struct small_core, pages[i]),
                                             page_addresses[i],
                                             0,
                                             PAGE,
                                             PAGE};
    put_heaps(core);
}

// Aborts unless exactly the reachable blocks have a path.
static inline void check_holders(const struct heap_profile *profile)
{
    for (uint32_t block = 0; block < profile->heap.block_count; block++) {
        enum reachability reachability = profile->reach.reachabilities[block];
        bool is_held = reachability == REACH_ANCHORED || reachability == REACH_STACK_ONLY;
        if (is_held != (holders_position(&profile->holders, block)->path != NO_STEPS))
            abort();
    }
}

// Aborts if the result contradicts itself or, for an `intact` core, differs from what was built.
static inline void check_heap_profile(const struct heap_profile *profile, bool intact)
{
    const struct heap *heap = &profile->heap;
    uint64_t blocks = 0, lost = 0;
    for (size_t i = 1; i < heap->block_count; i++) {
        if (heap->blocks[i - 1].start + heap->blocks[i - 1].size > heap->blocks[i].start)
            abort();
    }
    vector_for_each(use, &heap->arenas) {
        if (use->used_bytes + use->free_bytes + use->cached_bytes > use->system_bytes)
            abort();
    }
    vector_for_each(group, &profile->groups) {
        blocks += group->count;
        lost += reachability_is_lost(group->reachability) ? group->count : 0;
    }
    if (blocks != heap->block_count || (lost && heap->damage.text[0]) ||
        (intact &&
         (blocks != SMALL_CORE_BLOCKS || lost != SMALL_CORE_LOST || profile->types.names.strings.count != 2)))
        abort();
}

static inline void examine(const void *bytes, size_t size, bool intact)
{
    static FILE *nowhere;
    static const struct snapshot_request request;
    AUTO_CLOSE int file = memfd_create("core", 0);
    struct core core;
    struct heap_profile profile = {0};
    struct error error;
    nowhere = nowhere ? nowhere : fopen("/dev/null", "w");
    if (!write_fully(file, bytes, size))
        abort();
    if (core_init(&core, file, -1, &error) && heap_profile_init(&profile, &core.space, &error) &&
        heap_profile_scan(&profile, true, -1, &error)) {
        check_heap_profile(&profile, intact);
        explain_list(&profile, "used", nowhere, &error);
        AUTO(chain) chain;
        const char *subjects[] = {"anchored", "stack only", "unreachable", "24"};
        bool is_chosen = explain_choose(&chain, &profile, subjects[profile.groups.count % 4], &error);
        heap_profile_find_holders(&profile);
        check_holders(&profile);
        if (is_chosen)
            explain_why(&profile, &chain, nowhere);
        if (intact || profile.groups.count % 8 == 0)
            snapshot_trace_write(&profile, &request, 0, fileno(nowhere));
    } else if (intact) {
        abort();
    }
    heap_profile_deinit(&profile);
    core_deinit(&core);
}
