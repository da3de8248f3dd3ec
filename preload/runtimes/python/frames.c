#include "preload/runtimes/python/frames.h"

#include "preload/runtimes/python/code.h"
#include "preload/runtimes/python/layout.h"
#include "share/util/hash.h"

// Bounds what is read of a thread state or frame, and how far a loop among stale frames is followed.
enum { HEAD_SIZE = 80, MOST_STEPS = 4 * SCRIPT_MAX_DEPTH };

// A prober asks the kernel about pages, except for the thread's own stack and those already found readable.
struct prober {
    const struct unwinder *native;
    struct page_cache readable;
};

static bool probe(struct prober *prober, uintptr_t address, size_t size)
{
    if (address % sizeof address || address + size < address)
        return false;
    return (address >= prober->native->stack_low && address + size <= prober->native->stack_high) ||
           range_is_readable_cached(&prober->readable, address, size);
}

// With no prober, pointers are trusted.
ALWAYS_INLINE bool can_read(struct prober *prober, uintptr_t address, size_t size)
{
    return prober ? probe(prober, address, size) : address != 0;
}

struct position {
    uintptr_t frame;
    // In 3.11 each call of the interpreter has a cframe, which ends where the next one's frames begin.
    uintptr_t cframe, outer_cframe, outer_frame;
};

ALWAYS_INLINE void enter_cframe(struct position *position, struct prober *prober, uintptr_t cframe)
{
    uintptr_t outer = cframe ? FIELD(uintptr_t, cframe, CFRAME_PREVIOUS_3_11) : 0;
    position->cframe = cframe;
    position->outer_cframe = can_read(prober, outer, HEAD_SIZE) ? outer : 0;
    position->outer_frame = position->outer_cframe ? FIELD(uintptr_t, outer, python_layout.cframe_frame) : 0;
}

ALWAYS_INLINE bool position_init(struct position *position, struct prober *prober, uintptr_t thread)
{
    if (!can_read(prober, thread, HEAD_SIZE))
        return false;
    uintptr_t first = FIELD(uintptr_t, thread, python_layout.thread_frame);
    *position = (struct position){first};
    if (!python_layout.has_cframes)
        return true;
    if (!can_read(prober, first, HEAD_SIZE))
        return false;
    position->frame = FIELD(uintptr_t, first, python_layout.cframe_frame);
    if (python_layout.minor_version == 11)
        enter_cframe(position, prober, first);
    return true;
}

struct step {
    uintptr_t code; // 0 for a frame that only marks a call of the interpreter
    intptr_t instruction;
    bool is_generator;
    uintptr_t native_address; // not 0 if a call of the interpreter begins with this frame
};

// Reads the current frame, which must be readable, and moves to its caller.
ALWAYS_INLINE struct step position_step(struct position *position, struct prober *prober)
{
    // From 3.14, a reference has flags in its lowest bits.
    enum { REFERENCE_FLAGS = 3 };
    uintptr_t frame = position->frame;
    uint8_t owner = FIELD(uint8_t, frame, python_layout.frame_owner);
    position->frame = FIELD(uintptr_t, frame, python_layout.frame_previous);
    if (owner >= OWNED_BY_INTERPRETER)
        return (struct step){.native_address = frame};
    uintptr_t code = FIELD(uintptr_t, frame, python_layout.frame_code) & ~(uintptr_t)REFERENCE_FLAGS;
    uintptr_t offset = FIELD(uintptr_t, frame, FRAME_INSTRUCTION) - code - python_layout.code_instructions;
    struct step step = {code, (intptr_t)offset >> INSTRUCTION_SIZE_BITS, owner == OWNED_BY_GENERATOR};
    if (position->frame == position->outer_frame) {
        step.native_address = position->cframe;
        enter_cframe(position, prober, position->outer_cframe);
    }
    return step;
}

// Python's own tracebacks leave out a frame that is still being set up, and its stand-ins for C code.
ALWAYS_INLINE bool has_started(struct step step)
{
    size_t first_traceable = python_layout.code_instructions - CODE_FIRST_TRACEABLE_BEFORE_INSTRUCTIONS;
    return step.instruction >= FIELD(int32_t, step.code, first_traceable) || step.is_generator;
}

ALWAYS_INLINE uint64_t key_of(struct prober *prober, uintptr_t code)
{
    uint64_t key = python_code_cached_key(code);
    if (likely(key))
        return key;
    // A code object that has been freed has a reference count of 0.
    if (prober && !(probe(prober, code, python_layout.code_instructions) && FIELD(uint32_t, code, 0)))
        return 0;
    return python_code_find_key(code);
}

ALWAYS_INLINE void push_frames(uintptr_t thread, struct script_stack *stack, struct prober *prober)
{
    struct position position;
    if (!position_init(&position, prober, thread))
        return;
    struct script_frame *unplaced = NULL;
    for (size_t steps = 0; can_read(prober, position.frame, HEAD_SIZE) && (!prober || steps < MOST_STEPS);
         steps++) {
        struct step step = position_step(&position, prober);
        uint64_t key = step.code ? key_of(prober, step.code) : 0;
        if (key && has_started(step)) {
            uintptr_t instruction = MAXIMUM(step.instruction, 0);
            unplaced = stack->frames + stack->count;
            if (!script_stack_push(stack,
                                   (struct script_frame){key + instruction, 0, step.code, instruction}))
                return;
        }
        if (step.native_address && unplaced) {
            unplaced->native_address = step.native_address;
            unplaced = NULL;
        }
    }
}

static uint64_t summary_of(uintptr_t thread)
{
    struct position position;
    uint64_t summary = 0;
    if (!position_init(&position, NULL, thread))
        return 0;
    // Walking one frame more than fits distinguishes a truncated stack from a complete one.
    for (size_t count = 0; position.frame && count <= SCRIPT_MAX_DEPTH;) {
        struct step step = position_step(&position, NULL);
        uint64_t key = step.code ? key_of(NULL, step.code) : 0;
        if (likely(key && has_started(step)))
            summary += hash_pair(key + step.instruction, count++);
    }
    return summary;
}

void python_frames_walk(uintptr_t thread, struct script_stack *stack)
{
    if (unlikely(stack->needs_frames))
        push_frames(thread, stack, NULL);
    else
        script_stack_summarise(stack, summary_of(thread));
}

void python_frames_walk_checked(uintptr_t thread, struct script_stack *stack, const struct unwinder *native)
{
    push_frames(thread, stack, &(struct prober){native});
}

static bool code_fits(struct prober *prober, struct step step, uintptr_t *code_type)
{
    if (!probe(prober, step.code, python_layout.code_instructions))
        return false;
    uintptr_t type = FIELD(uintptr_t, step.code, OBJECT_TYPE);
    if (type != *code_type && !python_layout_fits_code_type(NULL, type))
        return false;
    *code_type = type;
    return step.instruction >= -1 && step.instruction < FIELD(intptr_t, step.code, OBJECT_SIZE);
}

enum layout_check python_frames_check(uintptr_t thread, const struct unwinder *native, uintptr_t *code_type)
{
    struct prober prober = {native};
    struct position position;
    *code_type = 0;
    if (!position_init(&position, &prober, thread))
        return LAYOUT_DIFFERS;
    for (size_t steps = 0; position.frame && steps < MOST_STEPS; steps++) {
        if (!probe(&prober, position.frame, HEAD_SIZE))
            return LAYOUT_DIFFERS;
        struct step step = position_step(&position, &prober);
        if (step.code && !code_fits(&prober, step, code_type))
            return LAYOUT_DIFFERS;
        // The innermost call of the interpreter must be one of our callers.
        if (*code_type && step.native_address)
            return step.native_address > (uintptr_t)native->leaf->slot ? LAYOUT_FITS : LAYOUT_DIFFERS;
    }
    return !*code_type ? LAYOUT_NO_FRAMES : position.frame ? LAYOUT_FITS : LAYOUT_DIFFERS;
}
