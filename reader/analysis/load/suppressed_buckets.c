#include "reader/analysis/load/suppressed_buckets.h"

#include "reader/analysis/patterns.h"
#include "share/util/text.h"

// Results are 1 + the index of the first pattern that matches, or 0.
struct matcher {
    const word_list *patterns;
    const struct profile *profile;
    struct id_map of_text; // by kind and string id
    uint32_t *of_frame, *of_stack;
};

enum text_kind { TEXT_PATH, TEXT_FUNCTION, TEXT_ALLOCATOR };

// Returns the start of the parameters at the end of a C++ function's name, or NULL.
static const char *parameters_of(const char *name)
{
    const char *at = strrchr(name, ')');
    if (!at || strpbrk(at, ":>}"))
        return NULL;
    for (int depth = 0; at > name; at--) {
        depth += (*at == ')') - (*at == '(');
        if (!depth)
            return at;
    }
    return NULL;
}

// Returns what follows the last `separator` that is outside all brackets, or the whole name.
static const char *after_last(const char *name, const char *end, const char *separator)
{
    const char *found = name;
    int depth = 0;
    for (const char *at = name; at < end; at++) {
        depth += (strchr("(<{", *at) != NULL) - (strchr(")>}", *at) != NULL);
        if (!depth && text_starts_with(at, separator))
            found = at + strlen(separator);
    }
    return found;
}

// gcc's LeakSanitizer gives a function that is local to its file neither a scope nor parameters.
static bool matches_bare_name(const char *pattern, const char *function)
{
    const char *parameters = parameters_of(function), *end = parameters ? parameters : strchr(function, '\0');
    const char *start = after_last(function, end, "::");
    if (start != function && !strstr(function, "(anonymous namespace)") && !strstr(function, "{lambda("))
        return false;
    AUTO_FREE char *bare = must_strndup(start, (size_t)MAXIMUM(end - start, 0));
    return pattern_matches(pattern, bare);
}

// A pattern may have parts that our name lacks: a template's return type, and the parameters of an inlined
// function for which gcc wrote no mangled name.
static bool matches_shorter_name(const char *pattern, const char *function)
{
    const char *parameters = parameters_of(pattern);
    const char *end = parameters ? parameters : strchr(pattern, '\0');
    const char *start = strchr(function, '<') ? after_last(pattern, end, " ") : pattern;
    bool lacks_parameters = parameters && !parameters_of(function) && end > start && !strchr("*^", end[-1]);
    if ((start == pattern && !lacks_parameters) ||
        (start != pattern && !memchr(start, '<', (size_t)(end - start))))
        return false;
    int length = (int)(lacks_parameters ? (size_t)(end - start) : strlen(start));
    AUTO_FREE char *shorter =
        must_asprintf("%s%.*s%s", start != pattern ? "^" : "", length, start, lacks_parameters ? "$" : "");
    if (start != pattern || *shorter == '^' || strchr(shorter, ':'))
        return pattern_matches(shorter, function);
    AUTO_FREE char *whole = must_asprintf("^%s", shorter);
    return pattern_matches(whole, function) || matches_bare_name(whole, function);
}

// Most versions of LeakSanitizer give their replacements of the C functions a prefix.
static bool matches_allocator(const char *pattern, const char *names)
{
    AUTO_FREE char *copy = must_strdup(names);
    for (char *rest = copy; rest;) {
        const char *name = strsep(&rest, "\n");
        AUTO_FREE char *prefixed = must_asprintf("__interceptor_%s", name);
        if (pattern_matches(pattern, name) ||
            (!text_starts_with(name, "operator ") && pattern_matches(pattern, prefixed)))
            return true;
    }
    return false;
}

static uint32_t match_text(const word_list *patterns, const char *text, enum text_kind kind)
{
    for (uint32_t i = 0; i < patterns->count && *text; i++) {
        const char *pattern = patterns->items[i];
        if (kind == TEXT_ALLOCATOR ? matches_allocator(pattern, text) : pattern_matches(pattern, text))
            return i + 1;
        if (kind == TEXT_FUNCTION && ((strpbrk(pattern, "^$") && matches_bare_name(pattern, text)) ||
                                      matches_shorter_name(pattern, text)))
            return i + 1;
    }
    return 0;
}

static uint32_t match_string(struct matcher *matcher, uint32_t text, enum text_kind kind)
{
    uint64_t key = (uint64_t)kind << 32 | text;
    uint32_t known = id_map_find(&matcher->of_text, key);
    return known != ID_NONE
               ? known
               : id_map_intern(&matcher->of_text, key,
                               match_text(matcher->patterns, profile_text(matcher->profile, text), kind));
}

static const struct location *location_of(const struct profile *profile, const struct frame *frame,
                                          uint32_t index)
{
    return &profile->locations.items[profile_frame_locations(profile, frame)[index]];
}

static uint32_t match_frame(struct matcher *matcher, uint32_t id)
{
    const struct frame *frame = &matcher->profile->frames.items[id];
    bool is_native = frame->kind == FRAME_NATIVE || frame->kind == FRAME_INTERPRETER;
    uint32_t match = is_native && id >= PREDEFINED_FRAMES && frame->module == MODULE_NONE
                         ? match_text(matcher->patterns, "<unknown module>", TEXT_PATH)
                         : 0;
    for (uint32_t i = 0; i < frame->location_count && !match; i++) {
        const struct location *location = location_of(matcher->profile, frame, i);
        match = match_string(matcher, location->function, is_native ? TEXT_FUNCTION : TEXT_PATH);
        match = match ? match : match_string(matcher, location->file, TEXT_PATH);
        match = match ? match : match_string(matcher, location->module, TEXT_PATH);
    }
    return match;
}

static const struct frame *frame_of(const struct profile *profile, uint32_t stack)
{
    return &profile->frames.items[profile->stacks.items[stack].frame];
}

// Returns the function of the stack's innermost frame if that is in a library with such a name, or else 0.
static uint32_t function_in(const struct profile *profile, uint32_t stack, const char *library)
{
    const struct frame *frame = frame_of(profile, stack);
    const char *path = profile_text(profile, profile->modules.items[frame->module].path);
    return frame->location_count && text_starts_with(path_file_name(path), library)
               ? location_of(profile, frame, 0)->function
               : 0;
}

// LeakSanitizer replaces the C++ library's operator new, so that library is not in the stack.
static uint32_t library_operator_new(const struct profile *profile, uint32_t stack)
{
    uint32_t function = function_in(profile, stack, "libstdc++.") | function_in(profile, stack, "libc++");
    return text_starts_with(profile_text(profile, function), "operator new") ? function : 0;
}

static uint32_t match_bucket(struct matcher *matcher, const struct input *input, const struct bucket *bucket)
{
    const struct profile *profile = matcher->profile;
    uint32_t stack = bucket->stack, allocator = 0, match = 0;
    for (uint32_t function; (function = library_operator_new(profile, stack));
         stack = profile->stacks.items[stack].parent)
        allocator = function;
    allocator = frame_of(profile, stack)->callee ? frame_of(profile, stack)->callee : allocator;
    // A call through a pointer cannot be read, and is most likely one of malloc.
    if (allocator)
        match = match_string(matcher, allocator, TEXT_ALLOCATOR);
    else if (bucket->source == SOURCE_HEAP && (bucket->is_realloc || input->knows_callees))
        match = match_text(matcher->patterns, bucket->is_realloc ? "realloc" : "malloc", TEXT_ALLOCATOR);
    // AddressSanitizer also replaces strdup.
    if (!match && text_ends_with(profile_text(profile, function_in(profile, stack, "libc")), "strdup"))
        match = match_text(matcher->patterns, "strdup", TEXT_ALLOCATOR);
    match = match ? match : matcher->of_stack[stack];
    return match ? match : matcher->of_frame[bucket->group];
}

static void fold_interpreter_frames(struct profile *profile)
{
    vector_for_each(stack, &profile->stacks) {
        if (profile->frames.items[stack->frame].kind == FRAME_INTERPRETER && stack->parent != STACK_EMPTY)
            *stack = profile->stacks.items[stack->parent];
    }
}

void suppressed_buckets_mark(const struct query *query, struct profile *profile)
{
    if (!query->suppressed.count)
        return;
    AUTO_FREE uint32_t *of_frame = must_calloc(profile->frames.count, sizeof *of_frame);
    AUTO_FREE uint32_t *of_stack = must_calloc(profile->stacks.count, sizeof *of_stack);
    struct matcher matcher = {&query->suppressed, profile, .of_frame = of_frame, .of_stack = of_stack};
    for (uint32_t id = FRAME_NONE + 1; id < profile->frames.count; id++)
        of_frame[id] = match_frame(&matcher, id);
    for (size_t id = STACK_EMPTY + 1; id < profile->stacks.count; id++) {
        const struct stack *stack = &profile->stacks.items[id];
        of_stack[id] = of_frame[stack->frame] ? of_frame[stack->frame] : of_stack[stack->parent];
    }
    for (struct input *input = profile->inputs; input < profile->inputs + profile->traces.count; input++) {
        vector_for_each(bucket, &input->buckets)
            bucket->suppressed_by = match_bucket(&matcher, input, bucket);
    }
    id_map_deinit(&matcher.of_text);
    if (!query->keeps_interpreter_frames)
        fold_interpreter_frames(profile);
}
