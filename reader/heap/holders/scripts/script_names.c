#include "reader/heap/holders/scripts/script_names.h"

#include <ctype.h>
#include <string.h>

// Bytes above 127 belong to letters.
static bool is_in_word(unsigned char byte)
{
    return isalnum(byte) || byte == '_' || byte > 127;
}

size_t script_word_length(const char *text)
{
    size_t length = 0;
    while (is_in_word((unsigned char)text[length]))
        length++;
    return length;
}

// Ruby's names may start with @ or $, and end with ?, ! or =.
static bool is_identifier(const char *text, size_t length)
{
    if (!length || length > LONGEST_SCRIPT_NAME || isdigit((unsigned char)text[0]))
        return false;
    for (size_t i = 0; i < length; i++) {
        unsigned char byte = (unsigned char)text[i];
        if (!is_in_word(byte) && !(byte && i < 2 && strchr("@$", byte)) &&
            !(byte && i == length - 1 && strchr("?!=", byte)))
            return false;
    }
    return true;
}

void script_names_add(struct script_names *names, const char *text, size_t length)
{
    if (is_identifier(text, length))
        string_pool_add(&names->known, text, length);
}

bool script_names_have(const struct script_names *names, const char *text, size_t length)
{
    return is_identifier(text, length) && string_pool_find(&names->known, text, length) != ID_NONE;
}
