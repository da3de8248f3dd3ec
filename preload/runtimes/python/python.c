// Decides when CPython's frames may be read, and when its allocator is wrapped.
#include "preload/runtimes/python/python.h"

#include "preload/events/notes.h"
#include "preload/events/thread.h"
#include "preload/runtimes/callers.h"
#include "preload/runtimes/pins.h"
#include "preload/runtimes/python/allocator.h"
#include "preload/runtimes/python/code.h"
#include "preload/runtimes/python/frames.h"
#include "preload/runtimes/python/free_lists.h"
#include "preload/runtimes/python/layout.h"

// A thread may be caught between two frames, so one failed check proves nothing.
enum { MOST_FAILED_CHECKS = 16 };

static struct {
    struct loaded_module module;
    struct code_range code;
    struct code_range loader; // empty unless `thread_state` uses thread-local storage
    uintptr_t exported_code_type;
    uintptr_t (*thread_state)(void);
    int (*is_finalizing)(void);
    _Atomic enum { UNCHECKED, BEING_CHECKED, CHECKED, DISABLED } state;
    _Atomic bool has_waited_for_pins, has_tried_allocator;
    bool code_type_fits;
    unsigned failed_checks;
} python;

// Python chooses its allocators before it makes its types ready. Until then, nothing in it is called.
static void wrap_allocator_if_ready(struct recorder *recorder, bool runs_code)
{
    if ((runs_code || FIELD(unsigned long, python.exported_code_type, TYPE_FLAGS) & TYPE_IS_READY) &&
        !atomic_exchange(&python.has_tried_allocator, true) &&
        python_layout_fits_code_type(&python.module, python.exported_code_type))
        python_allocator_wrap(recorder, &python.module);
}

static void stop(bool module_is_gone)
{
    python_allocator_unwrap(module_is_gone);
    python_code_unwatch(module_is_gone);
    python_free_lists_restore(module_is_gone);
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
    enum layout_check verdict =
        python.code_type_fits ? python_frames_check(thread, &recorder->unwinder, &code_type) : LAYOUT_DIFFERS;
    if (verdict == LAYOUT_FITS) {
        python_code_watch(code_type);
        wrap_allocator_if_ready(recorder, true);
        const struct session_settings *settings = &recorder->session->settings;
        if (settings->track & TRACK_HEAP)
            python_free_lists_bypass(&python.module, (const struct r_debug *)settings->loader_debug,
                                     settings->id);
        state = CHECKED;
    } else if (verdict == LAYOUT_DIFFERS && ++python.failed_checks == MOST_FAILED_CHECKS) {
        runtime_stop_walking(RUNTIME_PYTHON);
        stop(false);
        record_note(recorder,
                    "this Python's frames are not laid out as in other builds of its version, so it is "
                    "left alone: stacks have no Python frames");
        state = DISABLED;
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
    pin_runtime(recorder);
    uintptr_t thread = python.is_finalizing() ? 0
                       : python.loader.size   ? call_using_thread_storage(python.thread_state, native)
                                              : python.thread_state();
    if (thread && (likely(is_checked) || check_layout(recorder, thread))) {
        if (likely(is_trusted))
            python_frames_walk(thread, stack);
        else
            python_frames_walk_checked(thread, stack, native);
        python_allocator_check(recorder);
    }
    unpin_runtime(recorder);
}

static void before_free(struct recorder *recorder)
{
    if (unlikely(!atomic_load_explicit(&python.has_tried_allocator, memory_order_relaxed)))
        wrap_allocator_if_ready(recorder, false);
    if (atomic_load_explicit(&python.state, memory_order_relaxed) != CHECKED)
        return;
    bool is_finalizing = python.is_finalizing();
    if (likely(is_finalizing == atomic_load_explicit(&python.has_waited_for_pins, memory_order_relaxed)))
        return;
    if (is_finalizing)
        pins_wait(recorder);
    python.has_waited_for_pins = is_finalizing;
}

// Hooks PyThreadState_Clear. The free of a thread's state comes too late for the wait above where Python's
// debug hooks overwrite the state first.
static void hook(struct call *call, unsigned function)
{
    (void)call, (void)function;
    struct recorder *recorder = thread_enter(THIS_FRAME());
    if (!recorder)
        return;
    if (runtimes_walking() >> RUNTIME_PYTHON & 1)
        before_free(recorder);
    thread_leave(recorder);
}

// Returns why this Python cannot be recorded, or NULL. It calls nothing in the module.
static const char *look_at(const struct loaded_module *module)
{
    uintptr_t version = module_symbol(module, "Py_Version").address;
    uintptr_t is_finalizing = module_symbol(module, "Py_IsFinalizing").address;
    is_finalizing = is_finalizing ? is_finalizing : module_symbol(module, "_Py_IsFinalizing").address;
    python.exported_code_type = module_symbol(module, "PyCode_Type").address;
    python.is_finalizing = (int (*)(void))is_finalizing;
    python.thread_state = (uintptr_t(*)(void))module_symbol(module, "PyGILState_GetThisThreadState").address;
    if (!version || !python_layout_choose(FIELD(unsigned long, version, 0)) || !is_finalizing ||
        !python.exported_code_type || !python.thread_state)
        return "this Python is not a release from 3.11.1 to 3.15, so it is left alone: stacks have no Python "
               "frames";
    if (module_symbol(module, "_Py_MergeZeroLocalRefcount").address)
        return "this Python is a free-threaded build, so it is left alone: stacks have no Python frames";
    return NULL;
}

static void start(struct recorder *recorder, const struct loaded_module *module, enum runtime_phase phase)
{
    (void)phase;
    struct code_range code = code_range_of(module);
    // Python may have been unloaded between two recordings, and the wrappers still know the old one's data.
    if (code.start != python.code.start || code.size != python.code.size)
        stop(true);
    python = (__typeof__(python)){*module, code};
    const char *reason = look_at(module);
    if (reason) {
        record_note(recorder, reason);
        return;
    }
    struct loaded_module loader;
    if (python_layout.minor_version >= 15 &&
        module_init_loader(&loader, recorder->session->settings.loader_debug))
        python.loader = code_range_of(&loader);
    wrap_allocator_if_ready(recorder, false);
    runtime_start_walking(RUNTIME_PYTHON, python.code);
}

const struct runtime python_runtime = {
    .start = start,
    .stop = stop,
    .hook = hook,
    .walk = walk,
    .describe = python_code_describe,
    .before_free = before_free,
};
