#include "reader/report/text/history.h"

#include "reader/report/service_words.h"

enum { DEFAULT_TOP = 6 };

// A line of the list: a restart, or else an unwatched time.
struct event {
    uint64_t time_us;
    const struct restart *restart;
    const struct service_gap *gap;
};

typedef VECTOR(struct event) event_list;

static event_list list_events(const struct history *history)
{
    event_list events = {0};
    vector_for_each(gap, &history->gaps) {
        if (gap->is_unwatched)
            vector_push(&events, (struct event){gap->start_us, .gap = gap});
    }
    vector_for_each(restart, &history->restarts)
        vector_push(&events, (struct event){restart->time_us, restart});
    return events;
}

static char symbol_of(const struct event *event)
{
    return (char)(!event->restart                           ? '?'
                  : event->restart->cause == CAUSE_OOM_KILL ? 'K'
                  : event->restart->cause == CAUSE_SIGNAL   ? 'S'
                                                            : 'E');
}

static int gravity_of(const struct event *event)
{
    return event->restart ? 2 * (int)event->restart->cause + !event->restart->is_worker : 2 * CAUSE_UNSEEN;
}

static int compare_times(const void *first, const void *second)
{
    const struct event *a = first, *b = second;
    return a->time_us != b->time_us ? COMPARE(a->time_us, b->time_us) : COMPARE(gravity_of(a), gravity_of(b));
}

// The gravest come first, and of those the latest.
static int compare_gravity(const void *first, const void *second)
{
    int a = gravity_of(first), b = gravity_of(second);
    return a != b ? COMPARE(b, a) : compare_times(second, first);
}

static size_t column_of(const struct profile *profile, uint64_t time_us, size_t width)
{
    double share = (double)(time_us - MINIMUM(time_us, profile->start_us)) /
                   (double)(profile->timeline.last.time_us + 1);
    return (size_t)MINIMUM(share * (double)width, (double)width - 1);
}

void print_history_marks(const struct printer *printer, int indent, size_t width)
{
    const struct profile *profile = printer->profile;
    AUTO_FREE event_list events = list_events(&profile->history);
    AUTO_FREE char *line = must_asprintf("%*s", (int)width, "");
    size_t length = 0;
    vector_sort(&events, compare_gravity);
    vector_for_each(event, &events) {
        size_t last = column_of(profile, event->gap ? event->gap->end_us : event->time_us, width);
        for (size_t column = column_of(profile, event->time_us, width); column <= last; column++)
            line[column] = (char)(line[column] == ' ' ? symbol_of(event) : line[column]);
        length = MAXIMUM(length, last + 1);
    }
    if (length)
        print(printer, "%*s" WARNING "%.*s" PLAIN "\n", indent, "", (int)length, line);
}

static void put_restart(const struct printer *printer, const struct restart *restart)
{
    const struct profile *profile = printer->profile;
    AUTO_FREE char *cause = restart_cause_text(restart);
    AUTO_FREE char *details = restart_details_text(restart);
    print(printer, BOLD "%s" PLAIN ": %s\n", cause, details);
    uint32_t site = restart_site(profile, restart);
    if (site == ID_NONE || restart->cause < CAUSE_SIGNAL)
        return;
    AUTO_FREE char *name = style_function_name(profile_text(profile, profile->locations.items[site].name));
    AUTO_FREE char *place = printer_place(printer, &profile->locations.items[site]);
    print(printer, "%25s" DIM "it grew at" PLAIN " %s%s%s\n", "", name, *place ? "  " : "", place);
}

void print_history(const struct printer *printer)
{
    const struct profile *profile = printer->profile;
    AUTO_FREE event_list events = list_events(&profile->history);
    AUTO_FREE char *summary = history_text(&profile->history);
    size_t count = events.count;
    print(printer, "\n" BOLD "Restarts:" PLAIN " %s\n", summary);
    vector_sort(&events, compare_gravity);
    events.count = MINIMUM(count, MAXIMUM(printer->report->top, DEFAULT_TOP));
    vector_sort(&events, compare_times);
    vector_for_each(event, &events) {
        print(printer, "  " WARNING "%c" PLAIN " %s  ", symbol_of(event),
              report_time(profile, event->time_us).text);
        if (event->restart)
            put_restart(printer, event->restart);
        else
            print(printer, BOLD "gap" PLAIN ": unwatched for %s, until %s\n",
                  human_duration(event->gap->end_us - event->time_us).text,
                  report_time(profile, event->gap->end_us).text);
    }
    if (events.count < count)
        print(printer, "  " DIM "%s more; --top %zu shows them all." PLAIN "\n",
              human_count(count - events.count).text, count);
}
