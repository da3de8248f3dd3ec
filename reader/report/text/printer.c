#include "reader/report/text/printer.h"

#include "share/util/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

void print(const struct printer *printer, const char *format, ...)
{
    char *shown = strdupa(format);
    for (char *code = shown; !printer->style.has_colour && (code = strchr(code, '\033'));) {
        const char *rest = strchr(code, 'm') + 1;
        memmove(code, rest, strlen(rest) + 1);
    }
    va_list arguments;
    va_start(arguments, format);
    vfprintf(printer->out, shown, arguments);
    va_end(arguments);
}

void print_curve(const struct printer *printer, const struct timeline *timeline, enum curve curve,
                 size_t width, uint64_t scale)
{
    AUTO_FREE uint64_t *heights = style_curve_heights(timeline, curve, width, CURVE_LEVELS, scale);
    print(printer, ACCENT);
    for (size_t i = 0; i < width; i++)
        fputs_unlocked(style_curve_symbol(heights[i], printer->style.has_unicode), printer->out);
    print(printer, PLAIN);
}

void print_error(const struct printer *printer, const struct costs *costs, enum cost_kind kind)
{
    if (estimates_interval(printer->profile) && !cost_is_count(kind))
        fprintf(printer->out, "%s %s ", printer->style.has_unicode ? "±" : "+/-",
                human_bytes(estimates_error(printer->profile, costs, kind)).text);
}

char *printer_place(const struct printer *printer, const struct location *location)
{
    const struct profile *profile = printer->profile;
    const char *module = path_file_name(profile_text(profile, location->module));
    AUTO_FREE char *file = text_printable(profile_text(profile, location->file));
    if (*file)
        return location->line ? must_asprintf("%s:%" PRIu32, file, location->line) : must_strdup(file);
    const char *function = profile_text(profile, location->function);
    bool is_unnamed =
        text_starts_with(function, module) && text_starts_with(function + strlen(module), "+0x");
    return text_printable(is_unnamed ? "" : module);
}
