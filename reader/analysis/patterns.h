// Patterns as in LeakSanitizer's suppressions: one matches anywhere in a text, `*` stands for
// anything, and `^` and `$` tie it to the start and the end.
#pragma once

#include "reader/analysis/profile.h"

bool pattern_matches(const char *pattern, const char *text);

// For each stack, 1 + the index of a pattern that one of its frames matches by function, file or
// module; or 0. The caller frees it.
uint32_t *patterns_match_stacks(const word_list *patterns, const struct profile *profile);
