#include "reader/report/text/holders.h"

#include "reader/report/service_words.h"
#include "share/util/text.h"

enum { DEFAULT_TOP = 10, LEADING_HOLDERS = 5 };

// The lines under a site or a holder leave out what is small beside the first.
static size_t count_notable(struct share_run run)
{
    enum { MOST = 3, SMALL_PART = 8 };
    size_t count = 0;
    while (count < MINIMUM(run.count, MOST) && run.items[count].sum.bytes &&
           run.items[count].sum.bytes >= run.items[0].sum.bytes / SMALL_PART)
        count++;
    return count;
}

static void end_with_share(const struct printer *printer, struct share_run run, size_t index)
{
    double share = percentage(run.items[index].sum.bytes, run.bytes);
    if (share < 99.5)
        print(printer, "  " DIM "(%.0f%%)" PLAIN, share);
    print(printer, "\n");
}

static void put_path(const struct printer *printer, const word_list *steps)
{
    AUTO_FREE char *text = holder_steps_text(steps);
    print(printer, BOLD "%s" PLAIN, text);
}

void print_held_by(const struct printer *printer, const struct holder_paths *paths, struct share_run holders)
{
    for (size_t i = 0; i < count_notable(holders); i++) {
        AUTO_FREE word_list steps = holder_steps(printer->profile, paths, holders.items[i].other);
        print(printer, i ? "    and by " : "   held by ");
        if (text_equal(steps.items[0], STEP_UNREACHABLE))
            print(printer, WARNING "nothing" PLAIN);
        else
            put_path(printer, &steps);
        if (printer->profile->snapshot && trace_is_approximate(&printer->profile->snapshot_facts))
            print(printer, "  " DIM "(approximate)" PLAIN);
        end_with_share(printer, holders, i);
    }
}

static const char *unrecorded_words(const struct profile *profile)
{
    bool is_sampled = false, began_late = false;
    vector_for_each(trace, &profile->traces) {
        is_sampled |= trace->sample_interval != 0;
        began_late |= trace->attached || trace->was_forked;
    }
    if (profile->snapshot)
        return "at lines that a snapshot cannot tell";
    return is_sampled && began_late ? "before the recording, or not sampled"
           : is_sampled             ? "by calls that were not sampled"
           : began_late             ? "before the recording"
                                    : "by calls that were not recorded";
}

static void put_sites(const struct printer *printer, int indent, struct share_run sites)
{
    if (printer->profile->snapshot && sites.count == 1 && sites.items[0].other == ID_NONE)
        return;
    for (size_t i = 0; i < count_notable(sites); i++) {
        print(printer, "%*s" DIM "%9s" PLAIN " ", indent, "", i ? "and" : "allocated");
        if (sites.items[i].other == ID_NONE) {
            print(printer, DIM "%s" PLAIN, unrecorded_words(printer->profile));
        } else {
            const struct location *site = &printer->profile->locations.items[sites.items[i].other];
            AUTO_FREE char *name = style_function_name(profile_text(printer->profile, site->name));
            AUTO_FREE char *place = printer_place(printer, site);
            print(printer, DIM "at" PLAIN " %s%s%s", name, *place ? "  " : "", place);
        }
        end_with_share(printer, sites, i);
    }
}

// A template's arguments can fill several lines.
static char *short_type(const char *name)
{
    enum { LONGEST = 40 };
    AUTO_FREE char *whole = text_printable(name);
    const char *arguments = strlen(whole) > LONGEST ? strchr(whole, '<') : NULL;
    return arguments ? must_asprintf("%.*s<...>", (int)(arguments - whole), whole) : must_strdup(whole);
}

static void put_holder(const struct printer *printer, const struct holder_paths *paths, uint32_t index)
{
    const struct holder_path *path = &paths->list.items[index];
    AUTO_FREE word_list steps = holder_steps(printer->profile, paths, index);
    AUTO_FREE char *type = short_type(profile_text(printer->profile, path->type));
    if (printer->profile->has_base)
        print(printer, "%12s",
              report_change(&(struct report){.cost = COST_LEAKED}, path->own.bytes, path->base.bytes).text);
    print(printer, "%12s  ", human_bytes(path->own.bytes).text);
    put_path(printer, &steps);
    print(printer, "  " DIM "in %s%s%s" PLAIN "\n", counted(path->own.blocks, "block").text,
          *type ? " of " : "", type);
}

void print_holders(const struct printer *printer, const char *before, const char *after)
{
    const struct report *report = printer->report;
    AUTO(holder_summary) summary;
    holder_summary_init(&summary, report, true);
    size_t count = summary.ranked.count, usual = report->query->by_holder ? DEFAULT_TOP : LEADING_HOLDERS;
    size_t shown = MINIMUM(count, report->top ? report->top : usual);
    if (!count)
        return;
    AUTO(holder_shares) sites = {0};
    if (!printer->profile->traces.items[0].snapshot.count)
        sites = holder_shares_by_path(&summary.paths, printer->profile, false);
    AUTO_FREE char *snapshot = printer->profile->snapshot ? snapshot_text(printer->profile) : NULL;
    print(printer, "%s" BOLD "Held by" PLAIN "%s%s\n", before, snapshot ? ", in " : "",
          snapshot ? snapshot : "");
    for (size_t i = 0; i < shown; i++) {
        put_holder(printer, &summary.paths, summary.ranked.items[i].path);
        put_sites(printer, printer->profile->has_base ? 28 : 16,
                  holder_shares_of(&sites, summary.ranked.items[i].path));
    }
    if (shown < count)
        print(printer, "  " DIM "%s more; --by=holder --top %zu shows them all." PLAIN "\n",
              human_count(count - shown).text, count);
    print(printer, "%s", after);
}

void print_held_totals(const struct printer *printer)
{
    const struct profile *profile = printer->profile;
    const struct costs *totals = &profile->totals;
    AUTO(holder_paths) paths = holder_paths_of(profile, COST_LEAKED);
    uint64_t unrecorded = 0;
    vector_for_each(link, &paths.links)
        unrecorded += link->stack == ID_NONE && !link->is_base ? link->sum.bytes : 0;
    print(printer, "  in use     " BOLD "%9s" PLAIN "  ", human_bytes(totals->of[COST_LEAKED]).text);
    if (profile->has_base)
        print(printer, "(%s)  ",
              report_change(&(struct report){.cost = COST_LEAKED}, totals->of[COST_LEAKED],
                            profile->base_totals.of[COST_LEAKED])
                  .text);
    print(printer, "in %s when recording ended\n", counted(totals->leaked_blocks, "block").text);
    if (unrecorded)
        print(printer, "  " DIM "           %9s  of that was allocated %s" PLAIN "\n",
              human_bytes(unrecorded).text, unrecorded_words(profile));
}
