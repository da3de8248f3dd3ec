// Learns the layout from a private state, which lives in a mapping of our own.
#include "preload/runtimes/lua/puc_layout.h"

#include "preload/base/pages.h"

#include <string.h>

// The slack at the arena's end keeps a read past the last block within the mapping.
enum {
    ARENA_SIZE = 256 << 10,
    ARENA_SLACK = 4 << 10,
    MAIN_BLOCK_REACH = 1 << 10,
    GLOBAL_SIZE = 64,
    FRAME_WORDS = 8
};

struct puc_layout puc;

static const char script[] = "local probe = ...\n"
                             "local function body()\n"
                             "  probe()\n"
                             "  return probe()\n"
                             "end\n"
                             "body()\n";
enum { BODY_LINE = 2, PROBE_LINE = 3 };

static struct {
    uintptr_t arena, used;
    uintptr_t outer_frame; // on the native stack
    size_t probes;
    bool has_passed;
} trial;

static void *allocate(void *data, void *old, size_t old_size, size_t size)
{
    (void)data;
    if (!size || size > ARENA_SIZE - ARENA_SLACK - trial.used)
        return NULL;
    void *block = (void *)(trial.arena + trial.used);
    trial.used += ROUND_UP(size, 16);
    return old ? memcpy(block, old, MINIMUM(old_size, size)) : block;
}

static bool is_in_arena(uintptr_t address)
{
    return address % 8 == 0 && address - trial.arena < trial.used;
}

// Returns the offset of the first word whose value lies in the range, or 0.
static size_t find_word(uintptr_t object, size_t words, uintptr_t low, uintptr_t high)
{
    for (size_t at = 8; at < 8 * words; at += 8) {
        if (word_at(object + at) >= low && word_at(object + at) <= high)
            return at;
    }
    return 0;
}

// Each frame starts with its function's place on the stack, and links to its caller's.
static bool learn_links(uintptr_t thread, const uintptr_t frames[3])
{
    if (!is_in_arena(frames[0]) || !is_in_arena(frames[1]) || !is_in_arena(frames[2]))
        return false;
    puc.caller_at = find_word(frames[0], FRAME_WORDS, frames[1], frames[1]);
    uintptr_t base = word_at(frames[2] + puc.caller_at);
    puc.base_frame_at = base - thread;
    if (word_at(frames[1] + puc.caller_at) != frames[2] || puc.base_frame_at / 8 >= PUC_THREAD_WORDS)
        return false;
    puc.stack_at = find_word(thread, PUC_THREAD_WORDS, word_at(base), word_at(base));
    return is_in_arena(word_at(base)) && puc.stack_at != puc.base_frame_at;
}

static bool learn_frames(uintptr_t thread)
{
    union lua_record record = {0};
    uintptr_t frames[3];
    if (!lua_vm_learn_record(thread) || !lua_vm.api.get_stack(thread, 0, &record))
        return false;
    puc.has_numbered_frames = lua_vm.frame_at % 8 || record.words[lua_vm.frame_at / 8] == LENGTH(frames);
    for (size_t level = 0; level < LENGTH(frames); level++) {
        if (!lua_vm.api.get_stack(thread, (int)level, &record))
            return false;
        frames[level] = puc_frame_of(&record);
    }
    return puc.has_numbered_frames ? frames[0] == 3 && frames[1] == 2 && frames[2] == 1
                                   : learn_links(thread, frames);
}

static bool learn_lines(uintptr_t thread)
{
    union lua_record record = {0};
    if (!lua_vm.api.get_stack(thread, 1, &record) || !lua_vm.api.get_info(thread, "Sl", &record))
        return false;
    size_t first = (offsetof(union lua_record, source) + sizeof record.source) / 4;
    // 5.4 has the source's length before the line, and 5.1 the number of upvalues after it.
    first += record.ints[first] == PROBE_LINE ? 0 : 2;
    puc.line_at = 4 * first;
    return record.ints[first] == PROBE_LINE &&
           record.ints[first + 1 + puc.has_numbered_frames] == BODY_LINE && record.source &&
           memcmp(record.source, script, sizeof script) == 0;
}

static int probe(uintptr_t thread)
{
    uintptr_t caller = (uintptr_t)__builtin_return_address(0);
    lua_vm_include_code(caller);
    puc.after_c_call[trial.probes++] = caller;
    if (trial.probes == 1) {
        puc.error_jump_at = find_word(thread, PUC_THREAD_WORDS, THIS_FRAME(), trial.outer_frame);
        trial.has_passed = puc.error_jump_at && learn_frames(thread) && learn_lines(thread);
    }
    return 0;
}

static bool learn_from(uintptr_t main)
{
    lua_vm.has_short_references = false;
    // The global state lies in the main thread's block, and is the first address in that block that the
    // thread holds.
    for (size_t at = 16; at <= 40; at += 8) {
        lua_vm.global_at = at;
        if (is_in_arena(word_at(main + at)) && word_at(main + at) - trial.arena < MAIN_BLOCK_REACH &&
            lua_vm_learn_state(main, GLOBAL_SIZE))
            return byte_at(main + PUC_TYPE_AT) == PUC_THREAD && lua_vm_run(main, script, probe) &&
                   trial.has_passed && !word_at(main + puc.error_jump_at);
    }
    return false;
}

bool puc_learn(void)
{
    void *arena = map_private(ARENA_SIZE);
    trial = (__typeof__(trial)){(uintptr_t)arena, .outer_frame = THIS_FRAME()};
    uintptr_t main = arena ? lua_vm.api.new_state(allocate, &trial, 0) : 0;
    bool is_known = main && learn_from(main);
    if (main)
        lua_vm.api.close(main);
    unmap(arena, ARENA_SIZE);
    return is_known;
}
