#include "preload/runtimes/python/layout.h"

#include <string.h>

struct python_layout python_layout;

// clang-format off
static const struct python_layout known_layouts[] = {
    //   thread state    frame         code       str
    {11, 56, true,  8,   32, 48, 69,   72, 184,   48, 72},
    {12, 56, true,  0,    0,  8, 70,   68, 192,   40, 56},
    {13, 72, false, 0,    0,  8, 70,   68, 200,   40, 56},
    {14, 72, false, 0,    0,  8, 74,   68, 208,   40, 56},
    {15, 72, false, 0,    0,  8, 74,   68, 208,   40, 56},
};
// clang-format on

bool python_layout_choose(unsigned long version)
{
    // 3.11.0 still shows a frame as the current one while it takes it apart.
    enum { OLDEST = 0x030b0100, FINAL_RELEASE = 0xf0 };
    // Layouts still change among the releases that lead to a new version.
    if (version < OLDEST || (version & 0xffff) < FINAL_RELEASE)
        return false;
    for (size_t i = 0; i < LENGTH(known_layouts); i++) {
        if (version >> 16 == (3U << 8 | known_layouts[i].minor_version)) {
            python_layout = known_layouts[i];
            return true;
        }
    }
    return false;
}

static uintptr_t word_or_zero(const struct loaded_module *module, uintptr_t address)
{
    uintptr_t word = 0;
    module_read(module, &word, address, sizeof word);
    return word;
}

static bool text_is(const struct loaded_module *module, uintptr_t address, const char *expected)
{
    char text[16];
    size_t size = strlen(expected) + 1;
    return size <= sizeof text && module_read(module, text, address, size) &&
           memcmp(text, expected, size) == 0;
}

static bool has_member(const struct loaded_module *module, uintptr_t type, const char *name, uintptr_t offset)
{
    enum { MOST_MEMBERS = 32 };
    struct {
        uintptr_t name, kind, offset, flags, help;
    } member;
    uintptr_t members = word_or_zero(module, type + TYPE_MEMBERS);
    for (size_t i = 0; i < MOST_MEMBERS; i++) {
        if (!module_read(module, &member, members + i * sizeof member, sizeof member) || !member.name)
            break;
        if (member.offset == offset)
            return text_is(module, member.name, name);
    }
    return false;
}

bool python_layout_fits_code_type(const struct loaded_module *module, uintptr_t type)
{
    return text_is(module, word_or_zero(module, type + TYPE_NAME), "code") &&
           word_or_zero(module, type + TYPE_BASIC_SIZE) == python_layout.code_instructions &&
           has_member(module, type, "co_filename", CODE_FILE) &&
           has_member(module, type, "co_qualname", CODE_QUALIFIED_NAME) &&
           has_member(module, type, "co_linetable", CODE_LINE_TABLE) &&
           has_member(module, type, "co_firstlineno", python_layout.code_first_line);
}
