// Lua does not say which coroutine is running. So the coroutines that are entered are noted, and those whose
// error jump buffer lies on the native stack are walked, innermost first.
#include "preload/runtimes/lua/puc.h"
#include "share/util/hash.h"

#include <string.h>

// Until puc_place, a frame's native address is its thread's error jump buffer. The bits from here up count
// the C functions that the thread has called since the frame.
enum { CALLS_SHIFT = 48 };

static uintptr_t error_jump_of(uintptr_t thread)
{
    return word_at(thread + puc.error_jump_at);
}

void puc_enter(struct lua_slot *slot, uintptr_t thread)
{
    uint32_t count = 0;
    if (thread == slot->main)
        return;
    for (uint32_t i = slot->running_count == LUA_MAX_RUNNING; i < slot->running_count; i++) {
        if (slot->running[i] != thread && error_jump_of(slot->running[i]))
            slot->running[count++] = slot->running[i];
    }
    slot->running[count] = thread;
    slot->running_count = count + 1;
}

// While 5.4.6 and later resize a stack, its frames hold offsets in place of addresses.
static bool holds_offsets(uintptr_t thread)
{
    return !puc.has_numbered_frames && !word_at(thread + puc.base_frame_at);
}

// Returns false for a C function.
static bool read_frame(uintptr_t thread, uintptr_t frame, const char *what, union lua_record *record,
                       struct lua_site *site)
{
    uintptr_t copy[8];
    if (unlikely(holds_offsets(thread))) {
        memcpy(copy, (const void *)frame, sizeof copy);
        copy[0] += word_at(thread + puc.stack_at);
        frame = (uintptr_t)copy;
    }
    if (puc.has_numbered_frames)
        record->ints[lua_vm.frame_at / 4] = (int32_t)frame;
    else
        record->words[lua_vm.frame_at / 8] = frame;
    if (!lua_vm.api.get_info(thread, what, record) || *record->what == 'C')
        return false;
    const int32_t *lines = record->ints + puc.line_at / 4;
    int32_t first_line = MAXIMUM(lines[1 + puc.has_numbered_frames], 0);
    *site = (struct lua_site){record->source, first_line, lines[0] > 0 ? lines[0] : first_line};
    return true;
}

// Inside the real allocator, only the hook that is about to resize the block knows that it is still there.
static bool may_have_moved(const struct lua_request *request, const struct script_stack *stack,
                           uintptr_t thread)
{
    if (!request || !request->is_forwarded || !request->old_block || stack->old_block == request->old_block)
        return false;
    bool is_referred_to = false;
    for (size_t at = 0; at < puc.error_jump_at; at += sizeof thread)
        is_referred_to |= word_at(thread + at) == request->old_block;
    return is_referred_to;
}

// Returns `hash` with the thread's frames added.
static uint64_t walk_thread(const struct lua_request *request, struct script_stack *stack, uintptr_t thread,
                            uint64_t hash)
{
    union lua_record record;
    struct lua_site site;
    const char *chunk = NULL;
    uint64_t chunk_key = 0, calls = 0;
    if (may_have_moved(request, stack, thread) || !lua_vm.api.get_stack(thread, 0, &record))
        return hash;
    uintptr_t end = puc.has_numbered_frames ? 0 : thread + puc.base_frame_at;
    // A state that lua_newstate is still building has no frame at all.
    for (uintptr_t frame = puc_frame_of(&record); frame && frame != end && !stack->is_cut;
         frame = puc.has_numbered_frames ? frame - 1 : word_at(frame + puc.caller_at)) {
        if (!read_frame(thread, frame, "Sl", &record, &site)) {
            calls++;
            continue;
        }
        if (site.chunk != chunk)
            chunk_key = lua_chunk_key(chunk = site.chunk);
        // A frame gets no name while it holds offsets, so it needs another key than the named frame of that
        // line.
        uint64_t key = lua_site_key(chunk_key, &site) + holds_offsets(thread);
        script_stack_push(
            stack, (struct script_frame){key, error_jump_of(thread) | calls << CALLS_SHIFT, thread, frame});
        hash = hash_pair(hash ^ key, 0);
    }
    return hash;
}

// Returns the thread with the lowest error jump buffer above `address` on this native stack, or 0.
static uintptr_t next_running(const struct lua_slot *slot, const struct unwinder *native, uintptr_t address)
{
    uintptr_t best = 0, best_jump = UINTPTR_MAX;
    for (uint32_t i = 0; i <= slot->running_count; i++) {
        uintptr_t thread = i < slot->running_count ? slot->running[i] : slot->main,
                  error_jump = error_jump_of(thread);
        if (error_jump > address && error_jump < best_jump && is_on_native_stack(native, error_jump)) {
            best = thread;
            best_jump = error_jump;
        }
    }
    return best;
}

bool puc_walk(struct recorder *recorder, struct lua_slot *slot, struct script_stack *stack)
{
    struct lua_request *request = lua_request(recorder);
    uint64_t hash = 0;
    // When the real allocator calls malloc, the frames are those that were just walked.
    if (request && request->summary && !stack->needs_frames) {
        script_stack_summarise(stack, request->summary);
        return true;
    }
    for (uintptr_t thread, error_jump = 0; (thread = next_running(slot, &recorder->unwinder, error_jump));) {
        hash = walk_thread(request, stack, thread, hash);
        error_jump = error_jump_of(thread);
    }
    if (!request)
        return hash != 0;
    // A host may call Lua outside any protected call.
    if (!error_jump_of(slot->main))
        hash = walk_thread(request, stack, slot->main, hash);
    if (!hash)
        script_stack_push(stack, (struct script_frame){hash = LUA_FRAME_HOST, 1});
    request->summary = hash;
    return true;
}

static bool is_c_call(const struct native_frame *caller)
{
    return caller->ip == puc.after_c_call[0] || caller->ip == puc.after_c_call[1];
}

static bool is_resume(const struct native_frame *caller)
{
    return caller->ip - lua_vm.resume.address < lua_vm.resume.size;
}

// A frame comes right before the C function that it is calling. After a yield some of those have no
// native frame any more, so they are counted only up to the coroutine's lua_resume.
void puc_place(struct script_frame *frames, size_t count, const struct unwinder *native)
{
    const struct native_frame *caller = native->leaf;
    const struct lua_request *request = lua_request(recorder_of(native));
    uintptr_t address = request ? request->frame : 1, last_jump = 0;
    uint64_t passed = 0;
    for (size_t i = 0; i < count && frames[i].key != LUA_FRAME_HOST; i++) {
        if (i && frames[i].subject != frames[i - 1].subject) {
            while (caller > native->frames && ((uintptr_t)caller->slot < last_jump || is_resume(caller)))
                caller--;
            passed = 0;
        }
        last_jump = frames[i].native_address & (((uintptr_t)1 << CALLS_SHIFT) - 1);
        for (; passed < frames[i].native_address >> CALLS_SHIFT && caller > native->frames &&
               !is_resume(caller);
             caller--) {
            if (is_c_call(caller)) {
                address = native_frame_sp(caller);
                passed++;
            }
        }
        frames[i].native_address = address;
    }
}

void puc_describe(const struct script_frame *frame, struct frame_text *text)
{
    union lua_record record = {0};
    struct lua_site site;
    if (read_frame(frame->subject, frame->detail, holds_offsets(frame->subject) ? "Sl" : "Sln", &record,
                   &site))
        lua_describe_site(&site, record.name, false, text);
}
