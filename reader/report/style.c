#include "reader/report/style.h"

#include "share/util/text.h"

#include <langinfo.h>

enum { COMFORTABLE_NAME_LENGTH = 60 };

bool style_locale_is_unicode(void)
{
    return text_equal(nl_langinfo(CODESET), "UTF-8");
}

bool style_user_allows_colour(void)
{
    const char *no_colour = getenv("NO_COLOR");
    return !no_colour || !*no_colour;
}

struct style style_for(FILE *out)
{
    const char *terminal = getenv("TERM");
    bool has_colour =
        isatty(fileno(out)) && style_user_allows_colour() && !(terminal && text_equal(terminal, "dumb"));
    return (struct style){has_colour, style_locale_is_unicode()};
}

uint64_t *style_curve_heights(const struct timeline *timeline, enum curve curve, size_t count, int highest,
                              uint64_t scale)
{
    uint64_t *values = must_calloc(count, sizeof *values), largest = MAXIMUM(scale, 1);
    timeline_sample(timeline, curve, values, count);
    for (size_t i = 0; i < count; i++)
        largest = MAXIMUM(largest, values[i]);
    for (size_t i = 0; i < count; i++)
        values[i] = 1 + (uint64_t)((double)values[i] / (double)largest * (highest - 1) + 0.5);
    return values;
}

const char *style_curve_symbol(size_t level, bool has_unicode)
{
    static const char *const blocks[CURVE_LEVELS + 1] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    static const char *const letters[CURVE_LEVELS + 1] = {" ", "_", ".", ":", "-", "=", "+", "*", "#"};
    return has_unicode ? blocks[level] : letters[level];
}

// A bracket that opens the name, as Rust's do, or that spells an operator, is left alone.
static bool is_kept(const char *before, const char *bracket, char closing)
{
    return !*before || text_ends_with(before, "operator") || text_ends_with(before, "operator<") ||
           bracket[1] == closing || text_starts_with(bracket, "(anonymous");
}

static char *with_brackets_emptied(const char *name, char opening, char closing)
{
    char *shorter = must_calloc(strlen(name) + 1, 4), *end = shorter;
    size_t depth = 0;
    for (const char *at = name; *at; at++) {
        if (*at == opening && (depth || !is_kept(shorter, at, closing))) {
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
