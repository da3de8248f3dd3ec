// CPython: decides when its frames may be read, and when its allocator is wrapped.
#include "preload/runtimes/callers.h"
#include "preload/runtimes/python/allocator.h"
#include "preload/runtimes/python/code.h"
#include "preload/runtimes/python/frames.h"
#include "preload/runtimes/python/layout.h"
#include "preload/runtimes/visitors.h"

// A thread may be caught between two frames, so one failed check proves nothing.
enum { MOST_FAILED_CHECKS = 16 };

static struct {
    struct exports module;
    struct code_range code;
    struct code_range loader; // empty unless `thread_state` uses thread-local storage
    uintptr_t exported_code_type;
    uintptr_t (*thread_state)(void);
    int (*is_finalizing)(void);
    _Atomic enum { UNCHECKED, BEING_CHECKED, CHECKED, LEFT_ALONE } state;
    _Atomic bool visitors_are_out, has_tried_allocator;
    bool code_type_fits;
    unsigned failed_checks;
} python;

// Python chooses its allocators before it makes its types ready. Until then, nothing in it is called.
static void wrap_allocator_if_ready(struct recorder *recorder, bool runs_code)
{
    enum { READY = 1 << 12 };
    if ((runs_code || FIELD(unsigned long, python.exported_code_type, TYPE_FLAGS) & READY) &&
        !atomic_exchange(&python.has_tried_allocator, true) &&
        python_layout_fits_code_type(&python.module, python.exported_code_type))
        python_allocator_wrap(recorder, &python.module);
}

static void stop(bool module_is_gone)
{
    python_allocator_unwrap(module_is_gone);
    python_code_unwatch(module_is_gone);
}

RARELY_CALLED static bool check_layout(struct recorder *recorder, uintptr_t thread)
{
    __typeof__(+python.state) state = UNCHECKED;
    // Another thread's check is short, but we may not wait for it.
    if (!atomic_compare_exchange_strong(&python.state, &state, BEING_CHECKED))
        return state == CHECKED;
    // A program that links to libpython may use a copy of the exported type. Frames name the real one.
    uintptr_t code_type = 0;
    python.code_type_fits =
        python.code_type_fits || python_layout_fits_code_type(&python.module, python.exported_code_type);
    enum python_verdict verdict = python.code_type_fits
                                      ? python_frames_check(thread, &recorder->unwinder, &code_type)
                                      : PYTHON_LAYOUT_DIFFERS;
    if (verdict == PYTHON_LAYOUT_FITS) {
        python_code_watch(code_type);
        wrap_allocator_if_ready(recorder, true);
        state = CHECKED;
    } else if (verdict == PYTHON_LAYOUT_DIFFERS && ++python.failed_checks == MOST_FAILED_CHECKS) {
        runtime_stop_walking(RUNTIME_PYTHON);
        stop(false);
        record_note(recorder,
                    "this Python's frames are not laid out as in other builds of its version, so it is "
                    "left alone: stacks have no Python frames");
        state = LEFT_ALONE;
    }
    atomic_store(&python.state, state);
    return state == CHECKED;
}

static void walk(struct recorder *recorder, struct script_stack *stack)
{
    const struct unwinder *native = &recorder->unwinder;
    bool is_checked = atomic_load_explicit(&python.state, memory_order_acquire) == CHECKED;
    // Unless Python is among the callers, it may not be relocated yet, or the thread's state may be in
    // use on another thread. greenlet frees memory after it has overwritten the frames on the C stack.
    bool is_caller = callers_find(native, python.code), is_trusted = is_caller && !stack->is_free;
    if ((!is_caller && callers_are_all_known(native)) || !(is_trusted || is_checked) ||
        caller_is(native, python.loader))
        return;
    // Finalizing frees the states of daemon threads that are still running.
    visit_begin(recorder);
    uintptr_t thread = python.is_finalizing() ? 0
                       : python.loader.size   ? call_using_thread_storage(python.thread_state, native)
                                              : python.thread_state();
    if (thread && (likely(is_checked) || check_layout(recorder, thread))) {
        if (likely(is_trusted))
            python_frames_walk(thread, stack);
        else
            python_frames_walk_warily(thread, stack, native);
        python_allocator_check(recorder);
    }
    visit_end(recorder);
}

static void before_free(struct recorder *recorder)
{
    if (unlikely(!atomic_load_explicit(&python.has_tried_allocator, memory_order_relaxed)))
        wrap_allocator_if_ready(recorder, false);
    if (atomic_load_explicit(&python.state, memory_order_relaxed) != CHECKED)
        return;
    bool is_finalizing = python.is_finalizing();
    if (likely(is_finalizing == atomic_load_explicit(&python.visitors_are_out, memory_order_relaxed)))
        return;
    if (is_finalizing)
        visitors_wait(recorder);
    python.visitors_are_out = is_finalizing;
}

// Why it must be left alone, or NULL. Calls nothing in the module.
static const char *look_at(const struct exports *module)
{
    uintptr_t version = exports_find(module, "Py_Version").address;
    uintptr_t is_finalizing = exports_find(module, "Py_IsFinalizing").address;
    is_finalizing = is_finalizing ? is_finalizing : exports_find(module, "_Py_IsFinalizing").address;
    python.exported_code_type = exports_find(module, "PyCode_Type").address;
    python.is_finalizing = (int (*)(void))is_finalizing;
    python.thread_state = (uintptr_t(*)(void))exports_find(module, "PyGILState_GetThisThreadState").address;
    if (!version || !python_layout_choose(FIELD(unsigned long, version, 0)) || !is_finalizing ||
        !python.exported_code_type || !python.thread_state)
        return "this Python is not a release from 3.11.1 to 3.15, so it is left alone: stacks have no Python "
               "frames";
    if (exports_find(module, "_Py_MergeZeroLocalRefcount").address)
        return "this Python is a free-threaded build, so it is left alone: stacks have no Python frames";
    return NULL;
}

static void start(struct recorder *recorder, const struct exports *module, enum runtime_moment moment)
{
    (void)moment;
    python = (__typeof__(python)){*module, code_range_of(module)};
    const char *objection = look_at(module);
    if (objection) {
        record_note(recorder, objection);
        return;
    }
    struct exports loader;
    if (python_layout.minor_version >= 15 && loader_exports_init(&loader, recorder->session))
        python.loader = code_range_of(&loader);
    wrap_allocator_if_ready(recorder, false);
    runtime_start_walking(RUNTIME_PYTHON, module->image.code_start, module->image.code_end);
}

const struct runtime python_runtime = {
    .start = start,
    .stop = stop,
    .walk = walk,
    .describe = python_code_describe,
    .before_free = before_free,
};
