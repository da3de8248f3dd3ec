#include "reader/report/text/page.h"

#include "reader/analysis/estimates.h"
#include "share/util/text.h"

#include <inttypes.h>

enum { NAME_WIDTH = 32 };

// "file:line", or else the module unless the function's name already says it.
static char *place_of(const struct profile *profile, const struct location *location)
{
    const char *module = path_file_name(profile_text(profile, location->module));
    AUTO_FREE char *file = text_printable(profile_text(profile, location->file));
    if (*file)
        return location->line ? must_asprintf("%s:%" PRIu32, file, location->line) : must_strdup(file);
    AUTO_FREE char *unnamed = must_asprintf("%s+0x", module);
    return text_printable(text_starts_with(profile_text(profile, location->function), unnamed) ? "" : module);
}

void page_put_frame(const struct page *page, const char *lead, const struct location *location,
                    const char *emphasis)
{
    AUTO_FREE char *name = style_function_name(profile_text(page->profile, location->name));
    AUTO_FREE char *place = place_of(page->profile, location);
    fprintf(page->out, "%s%s%-*s%s", lead, emphasis, *place ? NAME_WIDTH : 0, name, page->style.plain);
    if (*place)
        fprintf(page->out, "  %s%s%s", *emphasis ? "" : page->style.dim, place, page->style.plain);
}

void page_put_error(const struct page *page, const struct costs *costs, enum cost_kind kind)
{
    if (estimates_interval(page->profile) && !cost_is_count(kind))
        fprintf(page->out, "%s %s ", page->style.has_unicode ? "±" : "+/-",
                human_bytes(estimates_error(page->profile, costs, kind)).text);
}
