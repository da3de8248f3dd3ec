// Each call of the interpreter begins with a flagged frame, and puts a tag on the C stack. Other
// functions put tags there too; the interpreter's are those that resume at one address.
#include "preload/runtimes/ruby/placement.h"

#include <setjmp.h>

enum { LIBC_BUFFER_WORDS = sizeof(jmp_buf) / (sizeof(uintptr_t)) };

// A tag has a label, a result, a jump buffer and then the previous tag. The buffer is the compiler's or
// libc's, depending on how Ruby was configured. Offsets count words.
static const struct tag_layout {
    size_t resume, previous;
} tag_layouts[] = {{3, 7}, {2 + PLATFORM_JMP_BUF_IP, 2 + LIBC_BUFFER_WORDS}};

static const struct tag_layout *_Atomic layout; // NULL until known
static _Atomic uintptr_t certain_resume; // 0 until known

void ruby_placement_forget(void)
{
    layout = NULL;
    certain_resume = 0;
}

static bool starts_interpreter(const struct ruby_frame *frame)
{
    return ruby_frame_runs_script(frame) && frame->environment[0] & FRAME_STARTS_INTERPRETER;
}

static size_t count_interpreter_calls(const struct ruby_context *context)
{
    size_t calls = 0;
    for (const struct ruby_frame *frame = context->frame; frame < ruby_frames_end(context);
         frame = ruby_caller(frame))
        calls += starts_interpreter(frame);
    return calls;
}

// The interpreter sets its tag's result to nil. Others leave it unset.
static bool may_be_interpreters(const uintptr_t *tag)
{
    return tag[1] == ruby.nil;
}

static bool layout_fits(const struct tag_layout *candidate, uintptr_t tag)
{
    uintptr_t words[2 + LIBC_BUFFER_WORDS + 1];
    bool has_interpreter = false;
    for (uintptr_t last = 0; tag; last = tag, tag = words[candidate->previous]) {
        // libc mangles the resume address, so only the compiler's can be checked.
        if (tag <= last || !read_if_mapped(words, tag, (candidate->previous + 1) * sizeof *words) ||
            (candidate == tag_layouts && !code_range_has(ruby.code, words[candidate->resume])))
            return false;
        has_interpreter |= may_be_interpreters(words) && words[candidate->previous];
    }
    return has_interpreter;
}

static const uintptr_t *previous_tag(const uintptr_t *tag)
{
    const uintptr_t *previous = (const uintptr_t *)tag[layout->previous];
    return previous > tag ? previous : NULL;
}

// Returns the first tag from here outwards that resumes at this address, or NULL.
static const uintptr_t *find_tag(const uintptr_t *tag, uintptr_t resume)
{
    while (tag && !(tag[layout->resume] == resume && may_be_interpreters(tag)))
        tag = previous_tag(tag);
    return tag;
}

static size_t count_tags(const uintptr_t *tag, uintptr_t resume)
{
    size_t count = 0;
    for (; (tag = find_tag(tag, resume)); tag = previous_tag(tag))
        count++;
    return count;
}

// The interpreter has as many tags as calls. While several addresses fit that count, the innermost is used.
static uintptr_t interpreter_resume(const uintptr_t *innermost, size_t calls)
{
    uintptr_t found = certain_resume;
    if (found)
        return found;
    for (const uintptr_t *tag = innermost; tag; tag = previous_tag(tag)) {
        uintptr_t resume = tag[layout->resume];
        if (resume == found || count_tags(innermost, resume) != calls)
            continue;
        if (found)
            return found;
        found = resume;
    }
    if (calls > 1)
        certain_resume = found;
    return found;
}

static void place_interpreter_calls(const struct ruby_context *context, struct script_frame *frames,
                                    size_t count)
{
    const uintptr_t *tag = (const uintptr_t *)context->tag;
    size_t calls = count_interpreter_calls(context);
    uintptr_t resume = calls ? interpreter_resume(tag, calls) : 0;
    size_t tags = count_tags(tag, resume);
    // A frame is pushed a little before its tag and popped a little before it, so they are paired from the
    // outside.
    for (tag = find_tag(tag, resume); tags > calls; tags--)
        tag = find_tag(previous_tag(tag), resume);
    for (struct script_frame *frame = frames; frame < frames + count && tag; frame++) {
        if (starts_interpreter((const struct ruby_frame *)frame->subject) && calls-- <= tags) {
            frame->native_address = (uintptr_t)tag;
            tag = find_tag(previous_tag(tag), resume);
        }
    }
}

static bool is_extension_method(const struct ruby_frame *frame)
{
    return ruby_frame_runs_c_method(frame) &&
           !code_range_has(ruby.code, ruby_frame_c_method(frame)->definition->c_function);
}

// Returns the first or last place where other code calls Ruby between two native stack addresses, or 0.
static uintptr_t find_reentry(const struct unwinder *native, uintptr_t outer, uintptr_t inner,
                              bool wants_last)
{
    uintptr_t found = 0;
    bool has_left = false;
    for (const struct native_frame *caller = native->frames + 1; caller <= native->leaf; caller++) {
        uintptr_t address = native_frame_sp(caller);
        if (address >= outer || address <= inner)
            continue;
        bool is_ruby = code_range_has(ruby.code, caller->ip);
        if (is_ruby && has_left && (wants_last || !found))
            found = address;
        has_left = !is_ruby;
    }
    return found;
}

// An extension also comes back through helpers such as rb_rescue. So its call of a built-in method is the
// last before the next placed frame, unless more methods of extensions come in between.
static uintptr_t find_call(const struct script_frame *frames, const struct script_frame *callee,
                           uintptr_t outer, const struct unwinder *native)
{
    uintptr_t inner = 0;
    bool is_last = true;
    for (const struct script_frame *frame = callee + 1; frame-- != frames && !inner;) {
        inner = frame->native_address;
        is_last &= !is_extension_method((const struct ruby_frame *)frame->subject);
    }
    return find_reentry(native, outer, inner, is_last);
}

// A C method that an extension calls needs no interpreter, and so has no tag.
static void place_calls_from_extensions(struct script_frame *frames, size_t count,
                                        const struct unwinder *native)
{
    uintptr_t address = frames[count - 1].native_address;
    for (struct script_frame *frame = frames + count - 1; frame-- != frames;) {
        if (!frame->native_address && address &&
            is_extension_method((const struct ruby_frame *)frame[1].subject))
            frame->native_address = find_call(frames, frame, address, native);
        address = frame->native_address ? frame->native_address : address;
    }
}

void ruby_place_frames(const struct ruby_context *context, struct script_frame *frames, size_t count,
                       const struct unwinder *native)
{
    for (size_t i = 0; i < LENGTH(tag_layouts) && !layout; i++) {
        if (layout_fits(&tag_layouts[i], context->tag))
            layout = &tag_layouts[i];
    }
    if (!layout)
        return;
    place_interpreter_calls(context, frames, count);
    place_calls_from_extensions(frames, count, native);
}
