#include "reader/analysis/patterns.h"

#include <fnmatch.h>
#include <string.h>

bool pattern_matches(const char *pattern, const char *text)
{
    const char *text_end = text + strlen(text);
    bool at_start = *pattern == '^';
    if (!*text)
        return false;
    for (pattern += at_start;; at_start = false) {
        size_t length = strcspn(pattern, "*"), left = (size_t)(text_end - text);
        if (!pattern[length] && length && pattern[length - 1] == '$') {
            length--;
            return (at_start ? left == length : left >= length) &&
                   memcmp(text_end - length, pattern, length) == 0;
        }
        const char *found = memmem(text, at_start ? MINIMUM(left, length) : left, pattern, length);
        if (!found || !pattern[length])
            return found != NULL;
        text = found + length;
        pattern += length + 1;
    }
}

bool wildcards_match(const char *pattern, const char *text, int flags)
{
    const char *rest = text;
    for (const char *at = pattern; *at;) {
        size_t length = strcspn(at, "*?[");
        if (!length) {
            at += *at == '[' ? strcspn(at, "]") + 1 : 1;
            continue;
        }
        while ((rest = strchr(rest, *at)) && strncmp(rest, at, length) != 0)
            rest++;
        if (!rest)
            return false;
        at += length;
    }
    return fnmatch(pattern, text, flags) == 0;
}

static uint32_t match_text(const word_list *patterns, const struct profile *profile, uint32_t *known,
                           uint32_t text)
{
    // `known` caches the result + 1 for each string id.
    for (uint32_t i = 0; i < patterns->count && !known[text]; i++)
        known[text] = pattern_matches(patterns->items[i], profile_text(profile, text)) ? i + 2 : 0;
    known[text] = MAXIMUM(known[text], 1);
    return known[text] - 1;
}

uint32_t *patterns_match_stacks(const word_list *patterns, const struct profile *profile)
{
    AUTO_FREE uint32_t *of_text = must_calloc(profile->strings.strings.count, sizeof(uint32_t));
    AUTO_FREE uint32_t *of_frame = must_calloc(profile->frames.count, sizeof(uint32_t));
    uint32_t *of_stack = must_calloc(profile->stacks.count, sizeof(uint32_t));
    if (!patterns->count)
        return of_stack;
    for (size_t id = FRAME_NONE + 1; id < profile->frames.count; id++) {
        const struct frame *frame = &profile->frames.items[id];
        for (uint32_t i = 0; i < frame->location_count; i++) {
            const struct location *location =
                &profile->locations.items[profile_frame_locations(profile, frame)[i]];
            const uint32_t texts[] = {location->function, location->file, location->module};
            for (size_t j = 0; j < LENGTH(texts) && !of_frame[id]; j++)
                of_frame[id] = match_text(patterns, profile, of_text, texts[j]);
        }
    }
    for (size_t id = STACK_EMPTY + 1; id < profile->stacks.count; id++) {
        const struct stack *stack = &profile->stacks.items[id];
        of_stack[id] = of_frame[stack->frame] ? of_frame[stack->frame] : of_stack[stack->parent];
    }
    return of_stack;
}
