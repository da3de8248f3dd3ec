#include "reader/report/style.h"

#include "share/util/memory.h"
#include "share/util/text.h"

#include <langinfo.h>

enum { COMFORTABLE_NAME_LENGTH = 60 };

struct style style_for(FILE *out)
{
    const char *no_colour = getenv("NO_COLOR"), *terminal = getenv("TERM");
    bool has_unicode = text_equal(nl_langinfo(CODESET), "UTF-8");
    if (!isatty(fileno(out)) || (no_colour && *no_colour) || (terminal && text_equal(terminal, "dumb")))
        return (struct style){"", "", "", "", "", has_unicode};
    return (struct style){"\033[1m", "\033[2m", "\033[32m", "\033[1;33m", "\033[0m", has_unicode};
}

void style_put_curve(const struct style *style, FILE *out, const uint64_t *values, size_t count)
{
    style_put_scaled_curve(style, out, values, count, 1);
}

void style_put_scaled_curve(const struct style *style, FILE *out, const uint64_t *values, size_t count,
                            uint64_t scale)
{
    static const char *const blocks[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    static const char *const letters[LENGTH(blocks)] = {"_", ".", ":", "-", "=", "+", "*", "#"};
    const size_t highest_level = LENGTH(blocks) - 1;
    uint64_t largest = MAXIMUM(scale, 1);
    for (size_t i = 0; i < count; i++)
        largest = MAXIMUM(largest, values[i]);
    for (size_t i = 0; i < count; i++) {
        size_t level = (size_t)((double)values[i] / (double)largest * (double)highest_level + 0.5);
        fputs(style->has_unicode ? blocks[level] : letters[level], out);
    }
}

// A bracket that opens the name, as Rust's do, or that spells an operator, is left alone.
static char *with_brackets_emptied(const char *name, char opening, char closing)
{
    char *shorter = must_calloc(strlen(name) + 1, 4), *end = shorter;
    size_t depth = 0;
    for (const char *at = name; *at; at++) {
        bool is_kept = at == name || text_ends_with(shorter, "operator") ||
                       text_ends_with(shorter, "operator<") || at[1] == closing ||
                       text_starts_with(at, "(anonymous");
        if (*at == opening && (depth || !is_kept)) {
            if (depth++ == 0)
                end += sprintf(end, "%c...", opening);
        } else if (depth == 0 || (*at == closing && --depth == 0)) {
            *end++ = *at;
        }
    }
    return shorter;
}

char *style_function_name(const char *function)
{
    static const char brackets[][2] = {{'<', '>'}, {'(', ')'}};
    char *name = text_printable(function);
    for (size_t i = 0; i < LENGTH(brackets) && strlen(name) > COMFORTABLE_NAME_LENGTH; i++) {
        AUTO_FREE char *longer = name;
        name = with_brackets_emptied(longer, brackets[i][0], brackets[i][1]);
    }
    return name;
}
