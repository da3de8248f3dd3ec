#include "preload/unwind/unwinder.h"

#include "preload/base/libc.h"
#include "share/protocol/wire.h"
#include "share/util/hash.h"

#include <sys/auxv.h>

// A stack pointer further than this from the known part is on another stack.
enum { MAX_STACK_GAP = 64 << 20 };

struct walk {
    struct registers at;
    uintptr_t low, high; // words that start in this range can be read
    struct native_frame *walked; // the outermost frame so far
    uint64_t root;
    bool reusable;
};

void unwinder_init(struct unwinder *unwinder, struct code_map *code, bool main_thread)
{
    uintptr_t top = main_thread ? getauxval(AT_RANDOM) : libc.thread_stack_top();
    unwinder->code = code;
    unwinder->generation = 0;
    unwinder->leaf = NULL;
    unwinder->stack_high = ROUND_DOWN(top, 8);
    unwinder->stack_low = page_round_down(top);
    unwinder->found_stack_limit = false;
    unwinder->frames[0].slot = (const uintptr_t *)UINTPTR_MAX;
}

RARELY_CALLED bool unwinder_reach(struct unwinder *unwinder, uintptr_t address)
{
    if (address >= unwinder->stack_high)
        return false;
    while (address < unwinder->stack_low) {
        if (unwinder->found_stack_limit || unwinder->stack_low - address > MAX_STACK_GAP)
            return false;
        if (page_is_readable(unwinder->stack_low - page_size))
            unwinder->stack_low -= page_size;
        else
            unwinder->found_stack_limit = true;
    }
    return true;
}

// A coroutine's or signal stack can vanish at any time, so each walk asks the kernel about its pages.
RARELY_CALLED static bool make_readable(struct unwinder *unwinder, struct walk *walk, uintptr_t first,
                                        uintptr_t last)
{
    if (first > last)
        return false;
    if (first >= walk->low && last <= walk->high)
        return true;
    if (last <= unwinder->stack_high && unwinder_reach(unwinder, first)) {
        walk->low = unwinder->stack_low;
        walk->high = unwinder->stack_high;
        return true;
    }
    walk->reusable = false;
    uintptr_t low = page_round_down(first), end = page_round_up(last + 8);
    if (end <= low)
        return false;
    for (uintptr_t page = low; page < end; page += page_size) {
        if ((page < walk->low || page > walk->high) && !page_is_readable(page))
            return false;
    }
    walk->low = low;
    walk->high = end - 8;
    return true;
}

// Takes any step that the inner loop does not handle. Returns false at the end of the stack.
__attribute__((noinline)) static bool step_slowly(struct unwinder *unwinder, struct walk *walk,
                                                  unwind_rule rule)
{
    struct registers *at = &walk->at;
    enum rule_kind kind = rule_kind(rule);
    uintptr_t caller_sp = (kind == RULE_FROM_SP ? at->sp : at->bp) + rule_offset(rule), bp = at->bp;
    uint64_t bp_depth = rule_bp_depth(rule);
    walk->root = kind == RULE_OUTERMOST ? WIRE_ROOT_WHOLE : WIRE_ROOT_UNFINISHED;
    if (kind == RULE_OUTERMOST || kind == RULE_UNSUPPORTED)
        return false;
    if (kind == RULE_SIGNAL) {
        walk->reusable = false;
        if (!make_readable(unwinder, walk, at->sp, at->sp + SIGNAL_CONTEXT_SIZE))
            return false;
        *at = frames_interrupted_registers(at->sp);
        return true;
    }
    if (kind == RULE_REALIGNED) {
        walk->reusable = false;
        if (bp % 8 || bp < at->sp || bp - at->sp > MAX_STACK_GAP ||
            !make_readable(unwinder, walk, bp - rule_offset(rule), bp))
            return false;
        caller_sp = word_at(bp - rule_offset(rule));
        bp = word_at(bp);
    }
    if (caller_sp <= at->sp || caller_sp - at->sp > MAX_STACK_GAP || caller_sp % 8 ||
        !make_readable(unwinder, walk, caller_sp - MAXIMUM(bp_depth, RETURN_ADDRESS_DEPTH),
                       caller_sp - RETURN_ADDRESS_DEPTH))
        return false;
    *at = (struct registers){word_at(caller_sp - RETURN_ADDRESS_DEPTH), caller_sp,
                             bp_depth ? word_at(caller_sp - bp_depth) : bp};
    return true;
}

// The low half is enough to tell the frame pointers of one stack apart. The result is never 0.
ALWAYS_INLINE uint32_t short_bp(uintptr_t bp)
{
    return (uint32_t)bp | 1;
}

ALWAYS_INLINE struct native_frame *end_of_walked(struct unwinder *unwinder)
{
    return unwinder->frames + UNWIND_MAX_DEPTH + 1;
}

ALWAYS_INLINE void note_walked(struct native_frame *frame, uintptr_t ip, uintptr_t sp, uintptr_t bp,
                               unwind_rule rule)
{
    frame->slot = (const uintptr_t *)(sp - RETURN_ADDRESS_DEPTH);
    frame->ip = ip;
    frame->rule = rule;
    frame->needed_bp = (uint32_t)bp;
}

// Returns the innermost frame of the previous stack above which nothing has changed.
ALWAYS_INLINE struct native_frame *unchanged_part(struct unwinder *unwinder)
{
    struct native_frame *frame = unwinder->frames + 1;
    while (*frame->slot == frame->ip &&
           (likely(!frame->bp_depth) || short_bp(*saved_bp_slot(frame)) == frame[-1].needed_bp))
        frame++;
    return frame - 1;
}

// Whether a walk from these registers would go on as the earlier one did from `frame`.
ALWAYS_INLINE bool continues_as(const struct native_frame *frame, uintptr_t ip, uintptr_t sp, uintptr_t bp)
{
    return (uintptr_t)frame->slot == sp - RETURN_ADDRESS_DEPTH && frame->ip == ip &&
           (!frame->needed_bp || frame->needed_bp == short_bp(bp));
}

// Walks until it meets `known` or a frame before it, and returns that frame. Returns frames[0] if it meets
// none.
ALWAYS_INLINE struct native_frame *walk_frames(struct unwinder *unwinder, struct walk *walk,
                                               struct native_frame *known)
{
    struct code_map *code = unwinder->code;
    struct native_frame *walked = walk->walked, *root = unwinder->frames;
    uintptr_t ip = walk->at.ip, sp = walk->at.sp, bp = walk->at.bp;
    bool guessed = false;
    for (;;) {
        while ((uintptr_t)known->slot < sp - RETURN_ADDRESS_DEPTH)
            known--;
        if (continues_as(known, ip, sp, bp) && known != root)
            break;
        bool is_address = ip - 1 < WIRE_HIGHEST_RETURN_ADDRESS;
        if (unlikely(!is_address || walked == root + 1)) {
            // Some thread and coroutine libraries end a stack with a null return address, and others leave
            // junk there.
            walk->root = is_address ? WIRE_ROOT_CUT : ip || guessed ? WIRE_ROOT_UNFINISHED : WIRE_ROOT_WHOLE;
            walk->reusable = false;
            known = root;
            break;
        }
        unwind_rule rule = code_map_rule(code, ip, guessed);
        note_walked(--walked, ip, sp, bp, rule);
        // If the two ends of the array meet, the new walk overwrites the earlier stack.
        known -= known == walked;

        uintptr_t caller_sp = (rule & RULE_USES_BP ? bp : sp) + rule_offset(rule);
        uintptr_t bp_slot = caller_sp - rule_bp_depth(rule);
        if (likely(rule_kind(rule) <= RULE_FROM_BP && caller_sp >= sp + RETURN_ADDRESS_DEPTH &&
                   caller_sp <= walk->high && bp_slot >= sp && sp >= walk->low)) {
            uintptr_t saved_bp = word_at(bp_slot);
            bp = bp_slot == caller_sp ? bp : saved_bp;
            ip = word_at(caller_sp - RETURN_ADDRESS_DEPTH);
            sp = caller_sp;
            continue;
        }
        guessed |= rule_kind(rule) == RULE_GUESSED;
        walk->at = (struct registers){ip, sp, bp};
        if (!step_slowly(unwinder, walk, rule)) {
            walk->reusable &= walk->root == WIRE_ROOT_WHOLE;
            known = root;
            break;
        }
        ip = walk->at.ip, sp = walk->at.sp, bp = walk->at.bp;
    }
    walk->walked = walked;
    return known;
}

// Appends the frames just walked to the part that was kept, which ends at `last`. Returns the hash.
ALWAYS_INLINE uint64_t remember(struct unwinder *unwinder, struct native_frame *last,
                                const struct native_frame *walked)
{
    static const uintptr_t never_zero = 1;
    uint64_t hash = last->hash;
    uint32_t needed_bp = last->needed_bp;
    for (; walked != end_of_walked(unwinder); walked++) {
        unwind_rule rule = walked->rule;
        uint32_t bp_depth = unlikely(needed_bp) ? (uint32_t)rule_bp_depth(rule) : 0;
        needed_bp = rule & RULE_USES_BP ? short_bp(walked->needed_bp) : bp_depth ? 0 : needed_bp;
        hash = hash_pair(hash ^ walked->ip, rule);
        *++last = (struct native_frame){walked->slot, walked->ip, {hash}, needed_bp, bp_depth};
    }
    last[1].slot = &never_zero;
    last[1].ip = 0;
    unwinder->leaf = last;
    return hash;
}

// Continues a walk from any point. `known` is frames[0] for a walk that reuses nothing.
__attribute__((noinline)) static uint64_t capture_rest(struct unwinder *unwinder, uintptr_t ip, uintptr_t sp,
                                                       uintptr_t bp, struct native_frame *known,
                                                       struct native_frame *walked)
{
    struct walk walk = {{ip, sp, bp}, unwinder->stack_low, unwinder->stack_high, walked, .reusable = true};
    known = walk_frames(unwinder, &walk, known);
    if (known == unwinder->frames)
        known->hash = walk.root;
    if (!walk.reusable)
        unwinder->generation = 0;
    return remember(unwinder, known, walk.walked);
}

// This takes only plain steps on the thread's own stack and calls nothing, so that its state stays in
// registers.
uint64_t unwinder_capture(struct unwinder *unwinder, uintptr_t ip, uintptr_t sp, uintptr_t bp)
{
    struct code_map *code = unwinder->code;
    struct native_frame *walked = end_of_walked(unwinder);
    uint32_t generation = atomic_load_explicit(&code->generation, memory_order_acquire);
    if (unlikely(unwinder->generation != generation)) {
        unwinder->generation = generation;
        return capture_rest(unwinder, ip, sp, bp, unwinder->frames, walked);
    }
    struct native_frame *known = unchanged_part(unwinder);
    // A frame takes at least a word, so this bound also keeps new frames from overwriting the known ones.
    uintptr_t high = MINIMUM(unwinder->stack_high, sp + (size_t)(walked - 1 - known) * sizeof sp);
    if (unlikely(sp < unwinder->stack_low))
        return capture_rest(unwinder, ip, sp, bp, known, walked);
    for (uintptr_t meeting = (uintptr_t)known->slot; sp - RETURN_ADDRESS_DEPTH < meeting;) {
        unwind_rule rule;
        // A null address matches an empty entry, whose rule makes no step.
        if (unlikely(!code_map_has_rule(code, ip, &rule) || rule_kind(rule) > RULE_FROM_BP))
            break;
        uintptr_t caller_sp = (rule & RULE_USES_BP ? bp : sp) + rule_offset(rule);
        uintptr_t bp_slot = caller_sp - rule_bp_depth(rule);
        if (unlikely(caller_sp < sp + RETURN_ADDRESS_DEPTH || caller_sp > high || bp_slot < sp))
            break;
        note_walked(--walked, ip, sp, bp, rule);
        uintptr_t saved_bp = *(const volatile uintptr_t *)bp_slot; // always read, to avoid a branch
        bp = rule_bp_depth(rule) ? saved_bp : bp;
        ip = word_at(caller_sp - RETURN_ADDRESS_DEPTH);
        sp = caller_sp;
    }
    if (unlikely(!continues_as(known, ip, sp, bp) || known == unwinder->frames))
        return capture_rest(unwinder, ip, sp, bp, known, walked);
    return remember(unwinder, known, walked);
}
