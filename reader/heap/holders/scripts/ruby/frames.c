#include "reader/heap/holders/scripts/ruby/frames.h"

#include "reader/heap/holders/scripts/ruby/adoption.h"
#include "reader/heap/holders/scripts/ruby/code.h"

// An environment's address is that of its flags. Before them come the outer environment, with a tag, and
// before that the method or its nesting, and then the variables.
enum { ENVIRONMENT_OUTER = -8, ENVIRONMENT_HEADER = 16, ENVIRONMENT_SCOPE = 8, ENVIRONMENT_TAG_MASK = 3 };

enum { SCOPE_CODE = 8, SCOPE_ENVIRONMENT = 16, SCOPE_VALUES = 24, SCOPE_SIZE = 32 };
enum {
    CLOSURE_SELF = 0,
    CLOSURE_ENVIRONMENT = 8,
    CLOSURE_CODE = 16,
    CLOSURE_KIND = 24,
    CLOSURE_LAST_CAPTURING = 1
};

// Returns the object that has an environment's variables, or 0 if they are on a stack.
static uint64_t scope_of(struct ruby *ruby, uint64_t environment)
{
    uint64_t scope = environment && ruby_word(ruby, environment) & FRAME_HAS_ESCAPED
                         ? ruby_word(ruby, environment + ENVIRONMENT_SCOPE)
                         : 0;
    return ruby_is_internal(ruby, scope, INTERNAL_SCOPE) ? scope : 0;
}

static uint64_t outer_scope_of(struct ruby *ruby, uint64_t environment)
{
    if (!environment || ruby_word(ruby, environment) & FRAME_HAS_NO_OUTER_SCOPE)
        return 0;
    return scope_of(ruby, ruby_word(ruby, environment + ENVIRONMENT_OUTER) & ~(uint64_t)ENVIRONMENT_TAG_MASK);
}

void ruby_add_main_roots(struct ruby *ruby, uint64_t binding)
{
    uint32_t label = script_label(ruby->graph, NO_STEPS, "<main>");
    uint64_t scope = scope_of(ruby, ruby_word(ruby, binding + CLOSURE_ENVIRONMENT));
    ruby_add_root(ruby, ruby_word(ruby, binding + CLOSURE_SELF), label);
    while (scope && ruby_add_root(ruby, scope, label))
        scope = outer_scope_of(ruby, ruby_word(ruby, scope + SCOPE_ENVIRONMENT));
}

void ruby_describe_scope(struct ruby *ruby, uint32_t block, uint64_t scope)
{
    uint64_t code = ruby_word(ruby, scope + SCOPE_CODE);
    struct ruby_values locals = ruby_code_locals(ruby, code);
    struct ruby_values values =
        ruby_buffer(ruby, block, ruby_word(ruby, scope + SCOPE_VALUES), ruby_u32(ruby, scope + SCOPE_SIZE));
    for (uint64_t i = 0; i < values.count && ruby->memory->budget; i++) {
        uint64_t value = ruby_value(ruby, values, i);
        if (i < locals.count)
            ruby_hold(ruby, block, value, ruby_serial_label(ruby, ruby_serial(ruby_value(ruby, locals, i))),
                      HOLD_STRONG);
        else
            ruby_hold(ruby, block, value, NO_STEPS, HOLD_GUESS);
    }
    if (values.count)
        ruby_hold(ruby, block, outer_scope_of(ruby, ruby_word(ruby, scope + SCOPE_ENVIRONMENT)), NO_STEPS,
                  HOLD_STRONG);
    ruby_hold(ruby, block, code, NO_STEPS, HOLD_GUESS);
}

// One that stands for a symbol or for another Proc has only that, in place of `self`.
void ruby_describe_closure(struct ruby *ruby, uint32_t block, uint64_t closure)
{
    bool captures = ruby_u32(ruby, closure + CLOSURE_KIND) <= CLOSURE_LAST_CAPTURING;
    ruby_own(ruby, block, closure);
    ruby_hold(ruby, block, ruby_word(ruby, closure + CLOSURE_SELF), captures ? ruby->labels.self : NO_STEPS,
              HOLD_STRONG);
    if (!captures)
        return;
    ruby_hold(ruby, block, scope_of(ruby, ruby_word(ruby, closure + CLOSURE_ENVIRONMENT)), NO_STEPS,
              HOLD_STRONG);
    ruby_hold(ruby, block, ruby_word(ruby, closure + CLOSURE_CODE), NO_STEPS, HOLD_GUESS);
}

struct stack {
    struct ruby *ruby;
    uint32_t holder; // a fiber, or SCRIPT_ROOT
    struct id_map seen;
};

// An argument is passed down many frames, so only the outermost one that has it is named.
static void hold_once(struct stack *stack, uint64_t value, uint32_t frame_label, uint32_t label)
{
    struct ruby *ruby = stack->ruby;
    if (ruby_is_slot(ruby, value) && id_map_add(&stack->seen, value))
        ruby_hold(ruby, stack->holder, value, steps_join(&ruby->graph->steps, frame_label, label),
                  HOLD_LOCAL);
}

static void describe_frame(struct stack *stack, uint64_t frame)
{
    struct ruby *ruby = stack->ruby;
    uint64_t code = ruby_word(ruby, frame + offsetof(struct ruby_frame, iseq));
    uint64_t self = ruby_word(ruby, frame + offsetof(struct ruby_frame, self));
    uint64_t environment = ruby_word(ruby, frame + offsetof(struct ruby_frame, environment));
    ruby_hold(ruby, stack->holder, self, ruby->labels.thread, HOLD_INDIRECT);
    if (!ruby_is_internal(ruby, code, INTERNAL_ISEQ) || ruby_word(ruby, environment) & FRAME_IS_C)
        return;
    uint32_t label = ruby_code_label(ruby, code);
    uint64_t scope = scope_of(ruby, environment);
    struct ruby_values locals = scope ? (struct ruby_values){0} : ruby_code_locals(ruby, code);
    uint64_t values = environment - ENVIRONMENT_HEADER - locals.count * WORD_SIZE;
    for (uint64_t i = 0; i < locals.count && ruby->memory->budget; i++)
        hold_once(stack, ruby_word(ruby, values + i * WORD_SIZE), label,
                  ruby_serial_label(ruby, ruby_serial(ruby_value(ruby, locals, i))));
    hold_once(stack, scope ? scope : outer_scope_of(ruby, environment), label, NO_STEPS);
    hold_once(stack, self, label, ruby->labels.self);
    ruby_hold(ruby, stack->holder, code, ruby->labels.thread, HOLD_INDIRECT);
}

// Values grow up from the start of the stack, and frames down from its end.
static void describe_stack(struct ruby *ruby, uint32_t owner, uint32_t holder, uint64_t context)
{
    struct ruby_values words =
        ruby_buffer(ruby, NO_OWNER, ruby_word(ruby, context + offsetof(struct ruby_context, stack)),
                    ruby_word(ruby, context + offsetof(struct ruby_context, stack_words)));
    uint64_t innermost = ruby_word(ruby, context + offsetof(struct ruby_context, frame));
    uint64_t end = words.start + words.count * WORD_SIZE, size = ruby->version->control_frame_size;
    if (innermost < words.start || innermost >= end)
        return;
    struct stack stack = {ruby, holder};
    ruby_own(ruby, owner, words.start);
    for (uint64_t left = (end - innermost) / size; left-- && ruby->memory->budget;)
        describe_frame(&stack, innermost + left * size);
    uint64_t top = MINIMUM(ruby_word(ruby, innermost + offsetof(struct ruby_frame, sp)), innermost);
    for (uint64_t at = words.start; at < top && ruby->memory->budget; at += WORD_SIZE)
        ruby_hold(ruby, holder, ruby_word(ruby, at), ruby->labels.thread, HOLD_INDIRECT);
    id_map_deinit(&stack.seen);
}

// A fiber contains its context, which points back to it.
static uint64_t context_of(struct ruby *ruby, uint64_t fiber)
{
    enum { LATEST_START = 128 };
    for (uint64_t context = fiber; fiber && context < fiber + LATEST_START; context += WORD_SIZE) {
        if (ruby_word(ruby, context + offsetof(struct ruby_context, fiber)) == fiber)
            return context;
    }
    return 0;
}

static void describe_context(struct ruby *ruby, uint32_t owner, uint32_t holder, uint64_t context)
{
    uint32_t block = script_block(ruby->graph, context);
    if (block != ID_NONE && script_is_claimed(ruby->graph, block))
        return;
    ruby_adopt_part(ruby, owner, context, 1, 1);
    describe_stack(ruby, owner, holder, context);
    struct ruby_entries variables =
        ruby_id_table(ruby, owner, ruby_word(ruby, context + ruby->at.context_storage));
    for (struct ruby_entry entry; ruby_next_entry(ruby, &variables, &entry);)
        ruby_hold(ruby, owner, entry.value, ruby_serial_label(ruby, entry.key), HOLD_STRONG);
}

bool ruby_thread_is_alive(struct ruby *ruby, uint64_t thread)
{
    uint64_t context = ruby_word(ruby, thread + ruby->at.thread_context);
    return context && ruby_word(ruby, context + offsetof(struct ruby_context, stack));
}

// While another fiber runs, the thread's first one is found among its many members.
void ruby_describe_thread(struct ruby *ruby, uint32_t block, uint64_t thread)
{
    enum { MOST_MEMBER_BYTES = 1024 };
    uint64_t running = ruby_word(ruby, thread + ruby->at.thread_context);
    uint64_t end = thread + MINIMUM(script_room(ruby->graph, thread), MOST_MEMBER_BYTES);
    ruby_adopt_part(ruby, block, thread, 1, 1);
    if (running)
        describe_context(ruby, block, SCRIPT_ROOT, running);
    for (uint64_t at = thread; at < end; at += WORD_SIZE) {
        uint64_t member = ruby_word(ruby, at);
        uint64_t context = script_room(ruby->graph, member) ? context_of(ruby, member) : 0;
        if (context && ruby_word(ruby, context + offsetof(struct ruby_context, thread)) == thread)
            describe_context(ruby, block, SCRIPT_ROOT, context);
    }
}

void ruby_describe_fiber(struct ruby *ruby, uint32_t block, uint64_t fiber)
{
    uint64_t context = context_of(ruby, fiber);
    if (context)
        describe_context(ruby, block, block, context);
}
