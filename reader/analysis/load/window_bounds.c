#include "reader/analysis/load/window_bounds.h"

#include "share/util/text.h"

// An error message lists at most this many marks.
enum { LISTED = 12 };

struct bounds_search {
    const struct profile *profile;
    bool is_base, is_folder;
    struct clock_span span;
    struct error *error;
};

static bool has_mark(const struct profile *profile, bool is_base, const char *name)
{
    for (size_t i = 0; i < profile->traces.count; i++) {
        vector_for_each(mark, &profile->inputs[i].marks) {
            if (profile->traces.items[i].is_base == is_base &&
                text_equal(profile_text(profile, mark->name), name))
                return true;
        }
    }
    return false;
}

static enum clock_form form_of(const struct bounds_search *search, const char *text)
{
    return !text || (!search->is_folder && has_mark(search->profile, search->is_base, text))
               ? CLOCK_NONE
               : clock_form_of(text);
}

bool window_bounds_are_absolute(const struct query *query, const struct profile *profile, bool is_base)
{
    struct bounds_search search = {profile, is_base, query_has_folder(query, is_base)};
    return form_of(&search, query->from_mark) == CLOCK_ABSOLUTE ||
           form_of(&search, query->to_mark) == CLOCK_ABSOLUTE;
}

static bool fail_with_span(const struct bounds_search *search)
{
    return fail(search->error, "%s; the %s runs from %s (%s)", search->error->text,
                search->is_base ? "base" : "recording", clock_span_text(search->span).text,
                human_duration(search->span.end_us - search->span.start_us).text);
}

// Finds the first mark of that name from `earliest_us` on.
static bool find_mark(const struct bounds_search *search, const char *name, uint64_t earliest_us,
                      uint64_t *time_us)
{
    const struct profile *profile = search->profile;
    struct error *error = search->error;
    AUTO(id_map) listed = {0};
    vector_for_each(mark, &profile->marks) {
        if (mark->is_base == search->is_base && mark->time_us >= earliest_us &&
            text_equal(profile_text(profile, mark->name), name)) {
            *time_us = mark->time_us;
            return true;
        }
    }
    error_set(error,
              "'%s' is not a time, nor a mark%s%s; write it as 90, 90s, 2m or 1h30m, as -2h for before the "
              "end, or as 03:00 or '2026-12-29 03:00'",
              name, search->is_base ? " in the base" : "", earliest_us > 1 ? " after --from" : "");
    vector_for_each(mark, &profile->marks) {
        if (listed.count < LISTED && id_map_add(&listed, mark->name))
            error_set(error, "%s%s'%s'", error->text, listed.count > 1 ? ", " : ", or choose from ",
                      profile_text(profile, mark->name));
    }
    return fail_with_span(search);
}

static bool find_clock_time(const struct bounds_search *search, const char *option, const char *text,
                            uint64_t before_us, uint64_t *time_us)
{
    if (clock_time_find(text, search->span, before_us, time_us, search->error))
        return true;
    error_set(search->error, "cannot use %s '%s': %s", option, text, search->error->text);
    return fail_with_span(search);
}

static bool set_clock_end(const struct bounds_search *search, struct query *query)
{
    uint64_t time_us;
    if (!find_clock_time(search, "--to", query->to_mark, 0, &time_us))
        return false;
    if (time_us <= search->span.start_us) {
        error_set(search->error, "--to '%s' is %s, before anything was recorded", query->to_mark,
                  human_clock(time_us).text);
        return fail_with_span(search);
    }
    query->to_is_outside = time_us > search->span.end_us;
    query->to_us = time_us >= search->span.end_us ? 0 : time_us - search->span.start_us;
    return true;
}

static bool set_clock_start(const struct bounds_search *search, struct query *query)
{
    uint64_t time_us;
    if (!find_clock_time(search, "--from", query->from_mark,
                         query->to_us ? search->span.start_us + query->to_us : 0, &time_us))
        return false;
    if (time_us >= search->span.end_us) {
        error_set(search->error, "--from '%s' is %s, which lies beyond the end", query->from_mark,
                  human_clock(time_us).text);
        return fail_with_span(search);
    }
    query->from_is_outside = time_us < search->span.start_us;
    query->from_us = time_us - MINIMUM(time_us, search->span.start_us);
    return true;
}

bool window_bounds_set(struct query *query, const struct profile *profile, bool is_base, struct error *error)
{
    struct bounds_search search = {profile, is_base, query_has_folder(query, is_base),
                                   query->services[is_base].span, error};
    if (!search.is_folder)
        search.span = profile_span(profile, is_base);
    bool from_is_clock = form_of(&search, query->from_mark), to_is_clock = form_of(&search, query->to_mark);
    // The other side may have left its own end here.
    query->to_us = query->to_mark ? 0 : query->to_us;
    if ((to_is_clock && !set_clock_end(&search, query)) ||
        (from_is_clock && !set_clock_start(&search, query)) ||
        (query->from_mark && !from_is_clock && !find_mark(&search, query->from_mark, 0, &query->from_us)) ||
        (query->to_mark && !to_is_clock &&
         !find_mark(&search, query->to_mark, query->from_us + 1, &query->to_us)))
        return false;
    if (query->to_us && query->to_us <= query->from_us)
        return fail(error, "--to must be later than --from, which is at %s",
                    from_is_clock || to_is_clock ? human_clock(search.span.start_us + query->from_us).text
                                                 : human_duration(query->from_us).text);
    if (is_base || !query->from_us || query->from_us < search.span.end_us - search.span.start_us)
        return true;
    error_set(error, "--from lies beyond the end");
    return fail_with_span(&search);
}
