#include "preload/runtimes/ruby/frames.h"

#include "preload/runtimes/key_cache.h"
#include "share/util/hash.h"

#include <string.h>

// These are the lowest bits of a key. As in the backtraces of Ruby 3.4, a built-in method takes its caller's
// line, whether it is written in C or in Ruby.
enum { KEY_IS_BUILT_IN = 1, KEY_IS_SET = 2, KEY_FLAGS = 3 };
enum { NO_FRAMES = 1 };

static struct key_cache keys, summaries;
static _Atomic uint64_t salt; // part of each identity, so changing it empties the caches
static _Atomic bool salt_is_stale;

void ruby_frames_forget(void)
{
    atomic_store_explicit(&salt_is_stale, true, memory_order_relaxed);
}

static uint64_t fresh_salt(void)
{
    if (unlikely(atomic_load_explicit(&salt_is_stale, memory_order_relaxed))) {
        atomic_fetch_add(&salt, 0x9e3779b97f4a7c15);
        salt_is_stale = false;
    }
    return atomic_load_explicit(&salt, memory_order_relaxed);
}

static const char *text_of(uintptr_t value, size_t *size)
{
    enum { TYPE_MASK = 0x1f, TYPE_STRING = 5 };
    bool is_string = value % sizeof value == 0 && value >= MACHINE_MIN_PAGE_SIZE &&
                     (*(const uintptr_t *)value & TYPE_MASK) == TYPE_STRING;
    const char *text = is_string ? ruby.string_bytes(&value) : "";
    *size = strnlen(text, WIRE_MAX_PATH);
    return text;
}

static uintptr_t name_of(const struct ruby_frame *frame)
{
    if (ruby_frame_runs_script(frame))
        return ruby.iseq_label((uintptr_t)frame->iseq);
    const struct ruby_method_entry *method = ruby_frame_c_method(frame);
    return method && (method->flags & INTERNAL_TYPE_MASK) == INTERNAL_METHOD_ENTRY
               ? ruby.method_name((uintptr_t)method)
               : 0;
}

// The pc points past the instruction. In compiled code it may be left over from an earlier frame.
static uint32_t line_of(const struct ruby_frame *frame)
{
    const struct ruby_iseq_body *body = frame->iseq->body;
    size_t position = frame->pc - body->instructions;
    int line =
        (int)ruby.iseq_line((uintptr_t)frame->iseq, position && position <= body->size ? position - 1 : 0);
    return MAXIMUM(line, 0);
}

void ruby_frames_describe(const struct script_frame *frame, struct frame_text *text)
{
    const struct ruby_frame *place = (const struct ruby_frame *)frame->detail;
    text->function = text_of(name_of((const struct ruby_frame *)frame->subject), &text->function_size);
    text->file = text_of(place ? ruby.iseq_path((uintptr_t)place->iseq) : 0, &text->file_size);
    text->line = place ? line_of(place) : 0;
}

__attribute__((noinline)) static uint64_t find_key(const struct ruby_frame *frame)
{
    static const char built_in[] = "<internal:";
    struct frame_text text;
    bool runs_script = ruby_frame_runs_script(frame);
    struct script_frame named = {.subject = (uintptr_t)frame, .detail = runs_script ? (uintptr_t)frame : 0};
    ruby_frames_describe(&named, &text);
    uint64_t key = hash_bytes(0, text.function, text.function_size);
    if (!runs_script || strncmp(text.file, built_in, sizeof built_in - 1) == 0)
        return key | KEY_FLAGS;
    key = hash_pair(hash_bytes(key, text.file, text.file_size), text.line);
    return (key & ~(uint64_t)KEY_FLAGS) | KEY_IS_SET;
}

static void copy_location(struct script_frame *first, struct script_frame *source)
{
    for (struct script_frame *frame = first; frame < source; frame++) {
        frame->key += source->key << 1;
        frame->detail = source->detail;
    }
}

// Inside malloc we may hold a lock for which a Ractor with the VM's lock is waiting.
static bool can_name_c_methods(const struct ruby_context *context)
{
    return context->thread->vm->ractor_count == 1;
}

static void push_frames(const struct ruby_context *context, struct script_stack *stack, uint64_t current_salt)
{
    bool has_c_methods = can_name_c_methods(context);
    struct script_frame *unlocated = stack->frames + stack->count;
    const struct ruby_frame *end = ruby_frames_end(context);
    for (const struct ruby_frame *frame = context->frame; frame < end; frame = ruby_caller(frame)) {
        uintptr_t address, identity = current_salt;
        if (ruby_frame_runs_script(frame)) {
            address = (uintptr_t)frame->pc;
            identity ^= (uintptr_t)frame->iseq << 16;
        } else if (ruby_frame_runs_c_method(frame) && has_c_methods) {
            address = (uintptr_t)ruby_frame_c_method(frame);
        } else {
            continue;
        }
        identity ^= address;
        struct cache_entry *entry = key_cache_entry(&keys, address);
        uint64_t key = cache_entry_find(entry, identity);
        if (unlikely(!key))
            key = cache_entry_store(entry, identity, find_key(frame));
        struct script_frame *pushed = stack->frames + stack->count;
        if (!script_stack_push(stack, (struct script_frame){key, .subject = (uintptr_t)frame}))
            return;
        if (key & KEY_IS_BUILT_IN)
            continue;
        pushed->detail = (uintptr_t)frame;
        copy_location(unlocated, pushed);
        unlocated = pushed + 1;
    }
}

// Hashes the addresses of the running code. That identifies the stack until the salt changes.
static uint64_t identity_of_stack(const struct ruby_context *context, uint64_t current_salt)
{
    uint64_t identity = current_salt + can_name_c_methods(context);
    const struct ruby_frame *end = ruby_frames_end(context);
    for (const struct ruby_frame *frame = context->frame; frame < end; frame = ruby_caller(frame)) {
        uintptr_t code = frame->pc ? (uintptr_t)frame->pc ^ (uintptr_t)frame->iseq << 16
                                   : (uintptr_t)ruby_frame_c_method(frame);
        // This is a sum, so that no frame's hash waits for another's.
        identity += hash_pair(code, (uintptr_t)end - (uintptr_t)frame);
    }
    return identity;
}

// Returns NO_FRAMES if there are none, and never 0.
__attribute__((noinline)) static uint64_t find_summary(const struct ruby_context *context,
                                                       struct script_stack *stack, uint64_t current_salt)
{
    size_t first = stack->count;
    bool was_cut = stack->is_cut;
    push_frames(context, stack, current_salt);
    uint64_t summary = NO_FRAMES;
    for (size_t i = first; i < stack->count; i++)
        summary = hash_pair(summary ^ stack->frames[i].key, stack->is_cut) | KEY_IS_SET;
    stack->count = first;
    stack->is_cut = was_cut;
    return summary;
}

void ruby_frames_walk(const struct ruby_context *context, struct script_stack *stack)
{
    uint64_t current_salt = fresh_salt();
    if (unlikely(stack->needs_frames)) {
        push_frames(context, stack, current_salt);
        return;
    }
    uint64_t identity = identity_of_stack(context, current_salt);
    struct cache_entry *entry = key_cache_entry(&summaries, identity);
    uint64_t summary = cache_entry_find(entry, identity);
    if (unlikely(!summary))
        summary = cache_entry_store(entry, identity, find_summary(context, stack, current_salt));
    if (summary != NO_FRAMES)
        script_stack_summarise(stack, summary);
}

static bool is_sound(const struct ruby_frame *frame)
{
    struct ruby_frame copy;
    uintptr_t environment[3];
    if (!read_if_mapped(&copy, (uintptr_t)frame, sizeof copy) ||
        !read_if_mapped(environment, (uintptr_t)copy.environment - 2 * sizeof(uintptr_t),
                        sizeof environment) ||
        !(environment[2] & 1) || !(environment[2] & FRAME_TYPE_MASK & ~1))
        return false;
    struct ruby_method_entry method;
    if (ruby_frame_runs_c_method(frame))
        return read_if_mapped(&method, environment[0], sizeof method) &&
               (method.flags & INTERNAL_TYPE_MASK) == INTERNAL_METHOD_ENTRY;
    struct ruby_iseq iseq;
    struct ruby_iseq_body body;
    return !ruby_frame_runs_script(frame) || (read_if_mapped(&iseq, (uintptr_t)copy.iseq, sizeof iseq) &&
                                              (iseq.flags & INTERNAL_TYPE_MASK) == INTERNAL_ISEQ &&
                                              read_if_mapped(&body, (uintptr_t)iseq.body, sizeof body) &&
                                              (size_t)(copy.pc - body.instructions) <= body.size);
}

// Ruby lists more frames than we do, such as the blocks of C methods. It has no line for compiled code on
// top.
static bool is_same(const struct ruby_frame *frame, bool is_top, uintptr_t listed, int line)
{
    if (ruby_frame_runs_c_method(frame))
        return listed == (uintptr_t)ruby_frame_c_method(frame);
    return line_of(frame) == (uint32_t)MAXIMUM(line, 0) || (is_top && line == 0);
}

enum layout_check ruby_frames_check(const struct ruby_context *context)
{
    enum { MOST_FRAMES = 12 };
    const struct ruby_frame *end = ruby_frames_end(context);
    if (((uintptr_t)end - (uintptr_t)context->frame) % ruby.control_frame_size)
        return LAYOUT_DIFFERS;
    if (context->frame == end)
        return LAYOUT_NO_FRAMES;
    uintptr_t listed[MOST_FRAMES];
    int lines[MOST_FRAMES], count = ruby.profile_frames(0, MOST_FRAMES, listed, lines), next = 0;
    enum layout_check verdict = LAYOUT_NO_FRAMES;
    for (const struct ruby_frame *frame = context->frame; frame < end; frame = ruby_caller(frame)) {
        if (!is_sound(frame))
            return LAYOUT_DIFFERS;
        if (!ruby_frame_runs_script(frame) && !ruby_frame_runs_c_method(frame))
            continue;
        while (next < count && !is_same(frame, frame == context->frame, listed[next], lines[next]))
            next++;
        if (next++ == count)
            return count == MOST_FRAMES ? verdict : LAYOUT_DIFFERS;
        if (ruby_frame_runs_script(frame))
            verdict = LAYOUT_FITS;
    }
    return verdict;
}
