// Walks LuaJIT's frames. They are consistent wherever memory may run out, since LuaJIT's errors walk them
// too.
#include "preload/runtimes/lua/luajit.h"

#include "preload/events/merged_stack.h"
#include "preload/runtimes/lua/luajit_snapshots.h"
#include "share/util/hash.h"

#include <string.h>

enum { FFI_CALLBACK = 1 }; // a continuation that came through C

// A frame's `detail` holds, from the lowest bit: its line (32 bits), whether a trace hides the exact line,
// and its slot or 0. Its `subject` is the thread or, if it has no slot, the prototype. For a call that a
// trace has inlined, `subject` is the instruction after the call instead, and `detail` is DETAIL_INLINED,
// DETAIL_GUESSED and the frame's own next instruction.
enum { DETAIL_TRACE_BIT = 32, DETAIL_SLOT_SHIFT };
#define DETAIL_INLINED ((uint64_t)1 << 63)
#define DETAIL_GUESSED ((uint64_t)1)

enum { HIDDEN = 0 }; // the key of a built-in that is written in Lua

// The keys are random, so a polynomial is a good enough hash of them.
#define HASH_FACTOR 0x9e3779b97f4a7c15

struct walk {
    struct script_stack *stack;
    uint64_t hash;
    size_t room;
    bool is_trace; // a trace hides the next frame's exact line
    uintptr_t c_frame; // the C frame that runs the next frame
    uintptr_t thread, bottom; // `bottom` is the start of the thread's stack
};

static struct lua_site site_of(const struct luajit_offsets *at, uintptr_t prototype, uint32_t line)
{
    return (struct lua_site){(const char *)luajit_reference(at, prototype + at->chunk) + luajit.string_header,
                             u32_at(prototype + at->first_line), line};
}

RARELY_CALLED static uint64_t work_out_key(uintptr_t prototype, uintptr_t next)
{
    const struct luajit_offsets *at = luajit_offsets(!lua_vm.has_short_references);
    if (!prototype || !luajit_holds(at, prototype, next) || u32_at(prototype + at->first_line) == UINT32_MAX)
        return HIDDEN;
    struct lua_site site = site_of(at, prototype, luajit_line(at, prototype, next));
    return lua_site_key(lua_chunk_key(site.chunk), &site);
}

// Pass either the frame or, for an inlined function that has none, the prototype.
ALWAYS_INLINE void add_frame(const struct luajit_offsets *at, bool pushes, struct walk *walk, uintptr_t frame,
                             uintptr_t prototype, uintptr_t next)
{
    struct frame_key *known = &walk->stack->keys.entries[next / LUAJIT_INSTRUCTION % FRAME_KEYS];
    if (unlikely(known->code != next))
        *known =
            (struct frame_key){next, work_out_key(frame ? luajit_prototype(at, frame) : prototype, next)};
    uint64_t key = known->key + walk->is_trace;
    if (unlikely(known->key == HIDDEN))
        return;
    if (pushes) {
        prototype = frame ? luajit_prototype(at, frame) : prototype;
        if (!prototype || !luajit_holds(at, prototype, next))
            return;
        uint64_t detail = luajit_line(at, prototype, next) | (uint64_t)walk->is_trace << DETAIL_TRACE_BIT |
                          (frame ? (frame - walk->bottom) / LUAJIT_SLOT << DETAIL_SLOT_SHIFT : 0);
        script_stack_push(
            walk->stack, (struct script_frame){key, walk->c_frame, frame ? walk->thread : prototype, detail});
    }
    walk->hash = walk->hash * HASH_FACTOR + key;
    walk->is_trace = false;
    walk->room--;
}

ALWAYS_INLINE void add_label(bool pushes, struct walk *walk, uint64_t label)
{
    if (pushes)
        script_stack_push(walk->stack, (struct script_frame){label, walk->c_frame});
    walk->hash = label;
}

// Returns `next` if it lies in the frame's function, or else that function's first instruction. Returns 0
// unless a Lua function runs in the frame.
ALWAYS_INLINE uintptr_t checked(const struct luajit_offsets *at, uintptr_t frame, uintptr_t next)
{
    uintptr_t prototype = luajit_prototype(at, frame);
    return !prototype                          ? 0
           : luajit_holds(at, prototype, next) ? next
                                               : prototype + at->code + LUAJIT_INSTRUCTION;
}

// The parser and the compiler run in C frames to which no Lua frame belongs.
ALWAYS_INLINE uintptr_t skip_frameless(const struct luajit_offsets *at, uintptr_t c_frame)
{
    while (c_frame && (int32_t)u32_at(c_frame + at->results) < 0)
        c_frame = word_at(c_frame + at->outer) & ~(uintptr_t)3;
    return c_frame;
}

// Handles the common case in registers: Lua functions called from Lua, at instructions that were seen before.
ALWAYS_INLINE void add_known_frames(const struct luajit_offsets *at, struct walk *walk,
                                    uintptr_t *frame_place, uintptr_t *next_place)
{
    const struct frame_key *keys = walk->stack->keys.entries;
    uintptr_t frame = *frame_place, next = *next_place, first = walk->bottom + at->frame_size;
    uint64_t hash = walk->hash;
    size_t room = walk->room;
    for (uintptr_t link; room > 1 && (link = luajit_link(at, frame)) % 4 == 0 && link; room--) {
        const struct frame_key *known = &keys[next / LUAJIT_INSTRUCTION % FRAME_KEYS];
        uintptr_t caller = luajit_calling_frame(at, frame, link);
        if (unlikely(known->code != next || known->key == HIDDEN || caller < first))
            break;
        hash = hash * HASH_FACTOR + known->key;
        frame = caller;
        next = link;
    }
    *frame_place = frame;
    *next_place = next;
    walk->hash = hash;
    walk->room = room;
}

// Leaves the thread's outermost C frame in `walk`.
ALWAYS_INLINE void walk_thread(const struct luajit_offsets *at, bool pushes, struct walk *walk,
                               uintptr_t frame, uintptr_t next)
{
    uintptr_t first = walk->bottom + at->frame_size;
    while (frame >= first && walk->room) {
        if (!pushes && next && !walk->is_trace)
            add_known_frames(at, walk, &frame, &next);
        uintptr_t link = luajit_link(at, frame), distance = link & ~(uintptr_t)LINK_KIND;
        if (next && (link & LINK_KIND) != LINK_VARARG)
            add_frame(at, pushes, walk, frame, 0, next);
        if (likely(link % 4 == 0 && link)) {
            frame = luajit_calling_frame(at, frame, link);
            next = link;
            continue;
        }
        if (!distance || distance > frame - first)
            return;
        uintptr_t continuation = frame - at->frame_size;
        bool is_continuation = (link & LINK_KIND) == LINK_CONTINUATION;
        frame -= distance;
        if (link % 4 == LINK_FROM_C ||
            (is_continuation && luajit_function(at, continuation) == FFI_CALLBACK)) {
            uintptr_t outer = skip_frameless(at, word_at(walk->c_frame + at->outer) & ~(uintptr_t)3);
            if (!outer)
                return;
            walk->c_frame = outer;
            next = checked(at, frame, luajit_reference(at, outer + at->instruction));
        } else if ((link & LINK_KIND) != LINK_VARARG) {
            next = is_continuation ? checked(at, frame, luajit_link(at, continuation)) : 0;
        }
    }
}

// Adds the frames at a trace's call, from the innermost inlined one to the one that the trace runs on.
RARELY_CALLED static bool add_trace_frames(bool pushes, struct walk *walk, uintptr_t trace, uintptr_t caller,
                                           uintptr_t frame)
{
    const struct luajit_offsets *at = luajit_offsets(true);
    struct luajit_position position;
    if (!luajit_locate(trace, caller, &position))
        return false;
    walk->is_trace = !position.is_exact;
    for (size_t depth = position.depth; depth-- > 0 && walk->room;) {
        uintptr_t next = position.next[depth], prototype = luajit_prototype_of(next);
        size_t pushed = walk->stack->count;
        uint64_t inlined = DETAIL_INLINED | next | (walk->is_trace ? DETAIL_GUESSED : 0);
        // After a tail call, the frame still holds the function that made it.
        add_frame(at, pushes, walk, !depth && prototype == luajit_prototype(at, frame) ? frame : 0, prototype,
                  next);
        if (depth && walk->stack->count > pushed) {
            walk->stack->frames[pushed].subject = position.next[depth - 1];
            walk->stack->frames[pushed].detail = inlined;
        }
    }
    return true;
}

// Returns false if the trace's snapshots do not place its call.
ALWAYS_INLINE bool add_placed_trace(bool pushes, struct walk *walk, uintptr_t trace, uintptr_t frame)
{
    uintptr_t caller = trace ? luajit_trace_caller(trace, walk->c_frame) : 0;
    if (!caller || pushes)
        return caller && add_trace_frames(true, walk, trace, caller, frame);
    // A flush hands the machine code to new traces before the old ones are freed. No instruction's address is
    // odd.
    uintptr_t code = hash_pair(caller, trace) | 1;
    struct frame_key *known = &walk->stack->keys.entries[code / 2 % FRAME_KEYS];
    if (unlikely(known->code != code)) {
        struct walk own = {walk->stack, .room = LUAJIT_MAX_INLINED};
        add_trace_frames(false, &own, trace, caller, frame);
        *known = (struct frame_key){code, own.hash};
    }
    walk->hash = known->key;
    return known->key != 0;
}

// Returns the instruction that stands for the trace in the frame that it runs on, or 0 if that frame is
// added.
ALWAYS_INLINE uintptr_t enter_trace(const struct luajit_offsets *at, bool pushes, struct walk *walk,
                                    uintptr_t global, uintptr_t frame)
{
    uintptr_t trace = luajit_trace(global, luajit_activity(global));
    if (at->reference_size == 8 && likely(add_placed_trace(pushes, walk, trace, frame)))
        return 0;
    uintptr_t own = luajit_prototype(at, frame);
    walk->is_trace = true;
    if (unlikely(!trace))
        return checked(at, frame, 0);
    uintptr_t prototype = luajit_reference(at, trace + at->prototype);
    uintptr_t next = luajit_reference(at, trace + at->start) + LUAJIT_INSTRUCTION;
    if (likely(prototype == own))
        return next;
    // A side trace may start inside an inlined call, and any trace may have returned to a caller.
    add_frame(at, pushes, walk, 0, prototype, next);
    uint16_t number = (uint16_t)u32_at(trace + at->root);
    uintptr_t root = number ? luajit_trace(global, number) : 0;
    return checked(at, frame, root ? luajit_reference(at, root + at->start) + LUAJIT_INSTRUCTION : 0);
}

// Returns the innermost thread of this state that is in a C function further out than `address`, or 0.
static uintptr_t thread_in_c_call(const struct unwinder *native, uintptr_t global, uintptr_t address)
{
    const struct luajit_offsets *at = luajit_offsets(!lua_vm.has_short_references);
    for (const struct native_frame *caller = native->leaf; caller > native->frames + 1; caller--) {
        uintptr_t c_frame = native_frame_sp(caller);
        // A stack that was not unwound to its end may hold guessed frames.
        if (caller->ip != luajit.after_c_call || c_frame <= address ||
            native->frames[0].hash == WIRE_ROOT_UNFINISHED)
            continue;
        uintptr_t thread = luajit_reference(at, c_frame + at->thread);
        if (lua_global_of(thread) == global && luajit_c_frame(at, thread) == c_frame)
            return thread;
    }
    return 0;
}

ALWAYS_INLINE uintptr_t resumer_of(const struct luajit_offsets *at, const struct unwinder *native,
                                   uintptr_t global, uintptr_t c_frame)
{
    uintptr_t caller = word_at(luajit_return_place(c_frame));
    if (caller == luajit.after_resume[0] || caller == luajit.after_resume[1])
        return luajit_reference(at, c_frame + luajit.c_frame_size + at->thread);
    return word_at(c_frame + at->outer) ? 0 : thread_in_c_call(native, global, c_frame);
}

// Inside the real allocator, only the hook that is about to resize the block knows that it is still there.
static bool may_have_moved(const struct recorder *recorder, uintptr_t block)
{
    const struct lua_request *request = lua_request(recorder);
    return request && request->is_forwarded && request->old_block == block &&
           recorder->scripts.old_block != block;
}

// `is_current` says that the state's activity is this thread's.
ALWAYS_INLINE uint64_t walk_from(const struct luajit_offsets *at, bool pushes, struct recorder *recorder,
                                 uintptr_t global, uintptr_t thread, bool is_current)
{
    struct walk walk = {&recorder->scripts, .room = SCRIPT_MAX_DEPTH + 1};
    int32_t activity = is_current ? luajit_activity(global) : luajit.in_c;
    uintptr_t trace_base = is_current ? luajit_trace_base(at, global) : 0;
    walk.c_frame = luajit_c_frame(at, thread);
    if (unlikely(activity < luajit.in_c || (activity > 0) != (trace_base != 0))) {
        add_label(pushes, &walk, LUA_FRAME_INTERNAL);
        return walk.hash;
    }
    for (uintptr_t last = 0; thread && walk.room && luajit_c_frame(at, thread) > last; trace_base = 0) {
        walk.thread = thread;
        walk.bottom = luajit_reference(at, thread + at->stack);
        uintptr_t frame = (trace_base ? trace_base : word_at(thread + at->base)) - LUAJIT_SLOT;
        uintptr_t c_frame = skip_frameless(at, luajit_c_frame(at, thread));
        if (!c_frame || (frame - walk.bottom) / LUAJIT_SLOT >= u32_at(thread + at->stack_slots) ||
            (pushes && may_have_moved(recorder, walk.bottom)))
            break;
        walk.c_frame = c_frame;
        uintptr_t next = trace_base ? enter_trace(at, pushes, &walk, global, frame)
                                    : checked(at, frame, luajit_reference(at, c_frame + at->instruction));
        walk_thread(at, pushes, &walk, frame, next);
        last = walk.c_frame;
        thread =
            thread == global - lua_vm.main_to_global ? 0 : resumer_of(at, &recorder->unwinder, global, last);
    }
    if (!walk.hash && lua_request(recorder)) {
        walk.c_frame = 1;
        add_label(pushes, &walk, LUA_FRAME_HOST);
    }
    return walk.hash;
}

// Whether a trace of this state has called the allocator. If so, the native stack is unwound past the trace.
static bool cross_trace(struct recorder *recorder, uintptr_t global, uintptr_t c_frame)
{
    const struct luajit_offsets *at = luajit_offsets(!lua_vm.has_short_references);
    const struct unwinder *native = &recorder->unwinder;
    if ((uintptr_t)native->leaf->slot == luajit_return_place(c_frame))
        return true;
    uintptr_t trace = luajit_trace(global, luajit_activity(global));
    for (const struct native_frame *caller = native->leaf; trace && caller > native->frames; caller--) {
        if (caller->ip - word_at(trace + at->machine_code) <= u32_at(trace + at->machine_size)) {
            merged_stack_bridge(recorder, caller, luajit_native_frame(c_frame));
            return true;
        }
    }
    return false;
}

// Returns the state's current thread if it is running on this native stack, or else 0.
static uintptr_t current_thread(struct recorder *recorder, uintptr_t global)
{
    const struct luajit_offsets *at = luajit_offsets(!lua_vm.has_short_references);
    uintptr_t thread = luajit_reference(at, global + luajit.current_at);
    uintptr_t c_frame = thread ? luajit_c_frame(at, thread) : 0;
    if (!c_frame)
        return 0;
    bool is_here = luajit_activity(global) > 0 ? cross_trace(recorder, global, c_frame)
                                               : is_on_native_stack(&recorder->unwinder, c_frame);
    return is_here ? thread : 0;
}

bool luajit_walk(struct recorder *recorder, struct lua_slot *slot, struct script_stack *stack)
{
    struct lua_request *request = lua_request(recorder);
    uintptr_t global = slot->main + lua_vm.main_to_global;
    uintptr_t thread = request && !request->is_forwarded ? request->thread : 0;
    bool is_current = thread || (thread = current_thread(recorder, global));
    if (!is_current && !(thread = thread_in_c_call(&recorder->unwinder, global, 0))) {
        if (request)
            script_stack_push(stack, (struct script_frame){LUA_FRAME_HOST, 1});
        return request != NULL;
    }
    if (unlikely(stack->keys.generation != slot->generation)) {
        memset(stack->keys.entries, 0, sizeof stack->keys.entries);
        stack->keys.generation = slot->generation;
    }
    // Each of these calls is inlined and specialised for its constant arguments.
    if (unlikely(stack->needs_frames || (request && request->is_forwarded)))
        walk_from(luajit_offsets(!lua_vm.has_short_references), true, recorder, global, thread, is_current);
    else if (lua_vm.has_short_references)
        script_stack_summarise(stack,
                               walk_from(luajit_offsets(false), false, recorder, global, thread, is_current));
    else
        script_stack_summarise(stack,
                               walk_from(luajit_offsets(true), false, recorder, global, thread, is_current));
    return true;
}

void luajit_describe(const struct script_frame *frame, struct frame_text *text)
{
    const struct luajit_offsets *at = luajit_offsets(!lua_vm.has_short_references);
    if (frame->detail & DETAIL_INLINED) {
        uintptr_t next = frame->detail & ~(DETAIL_INLINED | DETAIL_GUESSED), own = luajit_prototype_of(next);
        struct lua_site site = site_of(at, own, luajit_line(at, own, next));
        lua_describe_site(&site, luajit_called_name(frame->subject), frame->detail & DETAIL_GUESSED, text);
        return;
    }
    uintptr_t slot = frame->detail >> DETAIL_SLOT_SHIFT, prototype = frame->subject;
    union lua_record record = {0};
    if (slot) {
        uintptr_t place = luajit_reference(at, frame->subject + at->stack) + slot * LUAJIT_SLOT;
        uintptr_t link = luajit_link(at, place);
        prototype = luajit_prototype(at, place);
        record.ints[lua_vm.frame_at / 4] = (int32_t)slot;
        // With these links, the debug API reads nothing but the caller's frame and code.
        if (slot <= UINT16_MAX && (link % 4 == 0 || (link & LINK_KIND) == LINK_CONTINUATION))
            lua_vm.api.get_info(frame->subject, "n", &record);
    }
    struct lua_site site = site_of(at, prototype, (uint32_t)frame->detail);
    lua_describe_site(&site, record.name, frame->detail >> DETAIL_TRACE_BIT & 1, text);
}
