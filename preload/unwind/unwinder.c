#include "preload/unwind/unwinder.h"

#include "preload/system.h"
#include "share/util/hash.h"
#include "share/wire.h"

#include <sys/auxv.h>

// A stack pointer further than this from what we know is on another stack.
enum { MAX_STACK_GAP = 64 << 20 };

struct walk {
    struct registers at;
    uintptr_t low, high; // words that start in here can be read
    struct walked_frame *next;
    uint64_t root;
    bool reusable;
};

void unwinder_init(struct unwinder *unwinder, struct code_map *code, bool main_thread)
{
    uintptr_t top = main_thread ? getauxval(AT_RANDOM) : guest_thread_pointer();
    unwinder->code = code;
    unwinder->generation = 0;
    unwinder->leaf = NULL;
    unwinder->stack_high = ROUND_DOWN(top, 8);
    unwinder->stack_low = ROUND_DOWN(top, MACHINE_PAGE_SIZE);
    unwinder->found_stack_limit = false;
    unwinder->words[0].slot = (const uintptr_t *)UINTPTR_MAX;
}

RARELY_CALLED bool unwinder_reach(struct unwinder *unwinder, uintptr_t address)
{
    if (address >= unwinder->stack_high)
        return false;
    while (address < unwinder->stack_low) {
        if (unwinder->found_stack_limit || unwinder->stack_low - address > MAX_STACK_GAP)
            return false;
        if (page_is_readable(unwinder->stack_low - MACHINE_PAGE_SIZE))
            unwinder->stack_low -= MACHINE_PAGE_SIZE;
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
    uintptr_t low = ROUND_DOWN(first, MACHINE_PAGE_SIZE), end = ROUND_UP(last + 8, MACHINE_PAGE_SIZE);
    if (end <= low)
        return false;
    for (uintptr_t page = low; page < end; page += MACHINE_PAGE_SIZE) {
        if ((page < walk->low || page > walk->high) && !page_is_readable(page))
            return false;
    }
    walk->low = low;
    walk->high = end - 8;
    return true;
}

static inline uintptr_t word_at(uintptr_t address)
{
    return *(const uintptr_t *)address;
}

// Any step that the inner loop does not take. False at the end of the stack.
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
        !make_readable(unwinder, walk, caller_sp - MAXIMUM(bp_depth, 8), caller_sp - 8))
        return false;
    *at =
        (struct registers){word_at(caller_sp - 8), caller_sp, bp_depth ? word_at(caller_sp - bp_depth) : bp};
    return true;
}

// The innermost word of the previous stack above which nothing has changed.
ALWAYS_INLINE struct stack_word *unchanged_part(struct unwinder *unwinder)
{
    struct stack_word *word = unwinder->words + 1;
    while (*word->slot == word->value)
        word++;
    return word - 1;
}

// Whether a walk from these registers would go on as the earlier one did from `word`.
ALWAYS_INLINE bool continues_as(const struct stack_word *word, uintptr_t ip, uintptr_t sp, uintptr_t bp)
{
    return (uintptr_t)word->slot == sp - 8 && word->value == ip &&
           (!word->needed_bp || word->needed_bp == bp);
}

// Walks until it meets `known` or a word before it, which it returns; words[0] if it meets none.
ALWAYS_INLINE struct stack_word *walk_frames(struct unwinder *unwinder, struct walk *walk,
                                             struct stack_word *known)
{
    struct code_map *code = unwinder->code;
    struct walked_frame *next = walk->next;
    uintptr_t ip = walk->at.ip, sp = walk->at.sp, bp = walk->at.bp;
    bool doubtful = false;
    for (;;) {
        while ((uintptr_t)known->slot < sp - 8)
            known--;
        if (continues_as(known, ip, sp, bp) && known != unwinder->words)
            break;
        if (unlikely(!ip || next == unwinder->walked + UNWIND_MAX_DEPTH)) {
            // A null return address is how some thread and coroutine libraries end a stack.
            walk->root = ip ? WIRE_ROOT_CUT : doubtful ? WIRE_ROOT_UNFINISHED : WIRE_ROOT_WHOLE;
            walk->reusable = false;
            known = unwinder->words;
            break;
        }
        unwind_rule rule = code_map_rule(code, ip, doubtful);
        *next++ = (struct walked_frame){{ip, sp, bp}, rule};

        uintptr_t caller_sp = (rule & RULE_USES_BP ? bp : sp) + rule_offset(rule);
        uintptr_t bp_slot = caller_sp - rule_bp_depth(rule);
        if (likely(rule_kind(rule) <= RULE_FROM_BP && caller_sp >= sp + 8 && caller_sp <= walk->high &&
                   bp_slot >= sp && sp >= walk->low)) {
            uintptr_t saved_bp = word_at(bp_slot);
            bp = bp_slot == caller_sp ? bp : saved_bp;
            ip = word_at(caller_sp - 8);
            sp = caller_sp;
            continue;
        }
        doubtful |= rule_kind(rule) == RULE_GUESSED;
        walk->at = (struct registers){ip, sp, bp};
        if (!step_slowly(unwinder, walk, rule)) {
            walk->reusable &= walk->root == WIRE_ROOT_WHOLE;
            known = unwinder->words;
            break;
        }
        ip = walk->at.ip, sp = walk->at.sp, bp = walk->at.bp;
    }
    walk->next = next;
    return known;
}

// Appends the frames just walked to the part that was kept, outermost first. Returns the hash.
ALWAYS_INLINE uint64_t remember(struct unwinder *unwinder, struct stack_word *word,
                                const struct walked_frame *frame)
{
    static const uintptr_t never_zero = 1;
    uint64_t hash = word->hash;
    uintptr_t needed_bp = word->needed_bp;
    while (frame-- != unwinder->walked) {
        const struct registers *at = &frame->registers;
        if (unlikely(needed_bp) && rule_bp_depth(frame->rule)) {
            uintptr_t slot = (uintptr_t)word->slot + 8 - rule_bp_depth(frame->rule);
            *++word = (struct stack_word){(const uintptr_t *)slot, needed_bp, hash, 0};
            needed_bp = 0;
        }
        needed_bp = frame->rule & RULE_USES_BP ? at->bp : needed_bp;
        hash = hash_pair(hash ^ at->ip, frame->rule);
        *++word = (struct stack_word){(const uintptr_t *)(at->sp - 8), at->ip, hash, needed_bp};
    }
    word[1].slot = &never_zero;
    word[1].value = 0;
    unwinder->leaf = word;
    return hash;
}

static bool fits(const struct unwinder *unwinder, const struct stack_word *known,
                 const struct walked_frame *next)
{
    return known - unwinder->words + 2 * (next - unwinder->walked) <= 2L * UNWIND_MAX_DEPTH;
}

// Goes on from anywhere. `known` is words[0] for a walk that reuses nothing.
__attribute__((noinline)) static uint64_t capture_rest(struct unwinder *unwinder, uintptr_t ip, uintptr_t sp,
                                                       uintptr_t bp, struct stack_word *known,
                                                       struct walked_frame *next)
{
    struct walk walk = {{ip, sp, bp}, unwinder->stack_low, unwinder->stack_high, next, .reusable = true};
    known = walk_frames(unwinder, &walk, known);
    if (unlikely(!fits(unwinder, known, walk.next))) {
        // A walk from scratch always does.
        const struct registers *first = &unwinder->walked->registers;
        return capture_rest(unwinder, first->ip, first->sp, first->bp, unwinder->words, unwinder->walked);
    }
    if (known == unwinder->words)
        known->hash = walk.root;
    if (!walk.reusable)
        unwinder->generation = 0;
    return remember(unwinder, known, walk.next);
}

// Takes only plain steps on the thread's own stack, and calls nothing, so that it stays in registers.
uint64_t unwinder_capture(struct unwinder *unwinder, uintptr_t ip, uintptr_t sp, uintptr_t bp)
{
    struct code_map *code = unwinder->code;
    struct walked_frame *next = unwinder->walked;
    uint32_t generation = atomic_load_explicit(&code->generation, memory_order_acquire);
    if (unlikely(unwinder->generation != generation)) {
        unwinder->generation = generation;
        return capture_rest(unwinder, ip, sp, bp, unwinder->words, next);
    }
    struct stack_word *known = unchanged_part(unwinder);
    // A frame takes at least a word, so this also bounds their number.
    uintptr_t high = MINIMUM(unwinder->stack_high, sp + UNWIND_MAX_DEPTH * sizeof sp);
    if (unlikely(sp < unwinder->stack_low))
        return capture_rest(unwinder, ip, sp, bp, known, next);
    for (uintptr_t meeting = (uintptr_t)known->slot; sp - 8 < meeting;) {
        unwind_rule rule;
        // A null address matches an empty entry, whose rule makes no step.
        if (unlikely(!code_map_has_rule(code, ip, &rule) || rule_kind(rule) > RULE_FROM_BP))
            break;
        uintptr_t caller_sp = (rule & RULE_USES_BP ? bp : sp) + rule_offset(rule);
        uintptr_t bp_slot = caller_sp - rule_bp_depth(rule);
        if (unlikely(caller_sp < sp + 8 || caller_sp > high || bp_slot < sp))
            break;
        *next++ = (struct walked_frame){{ip, sp, bp}, rule};
        uintptr_t saved_bp = *(const volatile uintptr_t *)bp_slot; // read anyway, to spare a branch
        bp = rule_bp_depth(rule) ? saved_bp : bp;
        ip = word_at(caller_sp - 8);
        sp = caller_sp;
    }
    if (unlikely(!continues_as(known, ip, sp, bp) || known == unwinder->words ||
                 !fits(unwinder, known, next)))
        return capture_rest(unwinder, ip, sp, bp, known, next);
    return remember(unwinder, known, next);
}
