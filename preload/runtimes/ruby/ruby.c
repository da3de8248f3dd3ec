// Decides when Ruby's frames may be read and when a label replaces them, and counts the collector's runs.
#include "preload/runtimes/ruby/ruby.h"

#include "preload/base/patching.h"
#include "preload/events/record.h"
#include "preload/runtimes/pins.h"
#include "preload/runtimes/ruby/context.h"
#include "preload/runtimes/ruby/frames.h"
#include "preload/runtimes/ruby/placement.h"

#include <string.h>

// Compiled code may leave the top frame out of date, so one failed check proves nothing.
enum { MOST_FAILED_CHECKS = 64 };

// A label is a frame with no subject, and one of these as its key.
enum label { LABEL_COLLECTOR = 1, LABEL_NO_GVL };

static struct {
    _Atomic bool is_checked;
    _Atomic unsigned failed_checks;
    // From when Ruby is first seen running until ruby_vm_destruct, any thread may ask about the collector.
    _Atomic enum { VM_UNSEEN, VM_ALIVE, VM_UNWATCHED } vm;
    _Atomic size_t collections; // as last recorded, plus 1
} state;

RARELY_CALLED static void disable(struct recorder *recorder)
{
    runtime_stop_walking(RUNTIME_RUBY);
    record_note(recorder, "this Ruby's frames are not laid out as in other builds of its version, so it is "
                          "left alone: stacks have no Ruby frames");
}

RARELY_CALLED static bool check_layout(struct recorder *recorder, const struct ruby_context *context)
{
    enum layout_check verdict = ruby_frames_check(context);
    if (verdict == LAYOUT_FITS)
        state.is_checked = true;
    else if (verdict == LAYOUT_DIFFERS && ++state.failed_checks >= MOST_FAILED_CHECKS)
        disable(recorder);
    return verdict == LAYOUT_FITS;
}

static void count_collections(struct recorder *recorder)
{
    size_t runs = ruby.gc_count();
    if (likely(atomic_load_explicit(&state.collections, memory_order_acquire) == runs + 1))
        return;
    ruby_frames_forget();
    record_counter(recorder, WIRE_COLLECTIONS, SOURCE_HEAP, runs);
    state.collections = runs + 1;
}

static void push_label(struct script_stack *stack, enum label label, const struct unwinder *native)
{
    const struct native_frame *caller = callers_find(native, ruby.code);
    script_stack_push(stack, (struct script_frame){label, caller ? native_frame_sp(caller) : 0});
}

static void walk(struct recorder *recorder, struct script_stack *stack)
{
    const struct ruby_context *context = ruby_context_find(&recorder->unwinder);
    if (!context) {
        if (unlikely(ruby_context_search_failed()))
            disable(recorder);
        return;
    }
    if (unlikely(state.vm == VM_UNSEEN))
        state.vm = patching_thunk_of(ruby.destruct) ? VM_ALIVE : VM_UNWATCHED;
    count_collections(recorder);
    // Under sampling most frees are not seen, so the steps of a sweep cannot be detected.
    if (sampling_is_on())
        ruby_frames_forget();
    // In both cases the collector may be moving what the frames point to.
    if (!ruby.has_gvl())
        push_label(stack, LABEL_NO_GVL, &recorder->unwinder);
    else if (ruby.during_gc())
        push_label(stack, LABEL_COLLECTOR, &recorder->unwinder);
    else if (likely(state.is_checked) || check_layout(recorder, context))
        ruby_frames_walk(context, stack);
}

static void place(struct script_frame *frames, size_t count, const struct unwinder *native)
{
    const struct ruby_context *context = frames->subject ? ruby_context_find(native) : NULL;
    if (context)
        ruby_place_frames(context, frames, count, native);
}

static void describe(const struct script_frame *frame, struct frame_text *text)
{
    if (frame->subject) {
        ruby_frames_describe(frame, text);
    } else {
        text->function = frame->key == LABEL_COLLECTOR ? "[GC]" : "[no GVL]";
        text->function_size = strlen(text->function);
    }
}

static void before_free(struct recorder *recorder)
{
    pin_runtime(recorder);
    if (state.vm == VM_ALIVE) {
        count_collections(recorder);
        // A run sweeps in steps, between which Ruby reuses what was freed.
        if (ruby.during_gc())
            ruby_frames_forget();
    }
    unpin_runtime(recorder);
}

// Hooks ruby_vm_destruct.
static void hook(struct call *call, unsigned function)
{
    (void)call, (void)function;
    state.vm = VM_UNWATCHED;
    struct recorder *recorder = thread_enter(THIS_FRAME());
    if (!recorder)
        return;
    runtime_stop_walking(RUNTIME_RUBY);
    pins_wait(recorder);
    thread_leave(recorder);
}

static void start(struct recorder *recorder, const struct loaded_module *module, enum runtime_phase phase)
{
    state = (__typeof__(state)){0};
    ruby_frames_forget();
    ruby_placement_forget();
    if (!ruby_api_init(module))
        record_note(
            recorder,
            "this Ruby is not a release from 3.1 to 4.0, so it is left alone: stacks have no Ruby frames");
    else if (!ruby_context_init(module, recorder->session, phase == FOUND_FORKED))
        disable(recorder);
    else
        runtime_start_walking(RUNTIME_RUBY, ruby.code);
}

const struct runtime ruby_runtime = {
    .start = start,
    .hook = hook,
    .walk = walk,
    .place = place,
    .describe = describe,
    .before_free = before_free,
};
