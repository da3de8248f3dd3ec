// String helpers, above all for printing text from the profiled program safely.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

// Decodes one character. Returns its length in bytes, or 0 where the text is not UTF-8.
size_t text_decode(const char *text, uint32_t *code_point);

// Returns true for the characters that a terminal acts on, or that break or reorder a line.
bool text_is_control(uint32_t code_point);

// Returns a copy in which control characters and invalid bytes are written as \xNN. The caller frees it.
char *text_printable(const char *text);

// Returns a copy that is quoted so that a shell reads it as one word. The caller frees it.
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

// Removes the suffix that the kernel gives the path of a deleted file. Returns true if it was there.
static inline bool path_strip_deleted(char *path)
{
    static const char suffix[] = " (deleted)";
    bool is_deleted = text_ends_with(path, suffix);
    if (is_deleted)
        path[strlen(path) - strlen(suffix)] = '\0';
    return is_deleted;
}
