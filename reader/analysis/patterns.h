// Matches frames against patterns like those of LeakSanitizer's suppressions. A pattern matches anywhere in a
// text, `*` stands for anything, and `^` and `$` anchor it at the start and the end.
#pragma once

#include "reader/analysis/profile.h"

bool pattern_matches(const char *pattern, const char *text);

// Does what fnmatch does, which is slow in a UTF-8 locale, but first looks for the pattern's plain parts. The
// pattern has no backslash, and no bracket within brackets.
bool wildcards_match(const char *pattern, const char *text, int flags);

// Returns an array by stack. An item is 1 + the index of a pattern that matches the function, file or module
// of one of the stack's frames, or else 0. The caller frees it.
uint32_t *patterns_match_stacks(const word_list *patterns, const struct profile *profile);
