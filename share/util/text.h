// Strings, above all those that come from the profiled program and must stay text.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

// Decodes one character. Returns its length in bytes, or 0 where the text is not UTF-8.
size_t text_decode(const char *text, uint32_t *code_point);

// True for the characters that a terminal acts on, or that break or reorder a line.
bool text_is_control(uint32_t code_point);

// A copy with control characters and stray bytes spelled \xNN. The caller frees it.
char *text_printable(const char *text);

// A copy that a shell reads back as one word. The caller frees it.
char *text_shell_word(const char *text);

static inline bool text_equal(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

static inline bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool text_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && text_equal(text + length - suffix_length, suffix);
}

static inline const char *path_file_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}
