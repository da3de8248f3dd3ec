#include "reader/analysis/clock_time.h"

#include "share/util/memory.h"
#include "share/util/text.h"

#include <ctype.h>
#include <stdio.h>
#include <time.h>

enum { MILLION = 1000000, DAY_S = 86400, TM_FIRST_YEAR = 1900 };

// What a text says. Each part may come once, and in any order.
struct written_time {
    struct tm fields; // the weekday is -1 if none is given
    bool has_year, has_day, has_time, has_offset;
    bool has_two_readings; // the day and the month could be exchanged
    long offset_s;
    char zone[32]; // a name other than UTC's
    uint64_t fraction_us;
    uint64_t precision_s; // "03:00" stands for a whole minute
};

static struct tm local_fields(time_t time)
{
    struct tm fields = {0};
    localtime_r(&time, &fields);
    return fields;
}

static struct human format_clock(uint64_t time_us, const char *format)
{
    struct human human = {""};
    struct tm fields = local_fields((time_t)(time_us / MILLION));
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    if (!strftime(human.text, sizeof human.text, format, &fields))
        human.text[0] = '\0';
#pragma GCC diagnostic pop
    return human;
}

struct human human_clock(uint64_t time_us)
{
    return format_clock(time_us, "%F %T");
}

struct human human_iso_clock(uint64_t time_us)
{
    struct human human, offset = format_clock(time_us, "%z");
    snprintf(human.text, sizeof human.text, "%.30s%.3s:%.2s", format_clock(time_us, "%FT%T").text,
             offset.text, offset.text + 3);
    return human;
}

struct span_text clock_span_text(struct clock_span span)
{
    struct span_text words;
    bool is_one_day =
             text_equal(format_clock(span.start_us, "%F").text, format_clock(span.end_us, "%F").text),
         is_one_zone =
             text_equal(format_clock(span.start_us, "%Z").text, format_clock(span.end_us, "%Z").text);
    snprintf(words.text, sizeof words.text, "%s to %s",
             format_clock(span.start_us, is_one_zone ? "%F %T" : "%F %T %Z").text,
             format_clock(span.end_us, is_one_day ? "%T %Z" : "%F %T %Z").text);
    return words;
}

// Returns the rest of the text, or NULL. strptime alone would stop within a number or a word.
static const char *match(const char *text, const char *format, struct tm *fields)
{
    struct tm found = *fields;
    const char *rest = strptime(text, format, &found);
    if (!rest || rest == text || (isdigit((unsigned char)rest[-1]) && isdigit((unsigned char)*rest)) ||
        (isalpha((unsigned char)rest[-1]) && isalpha((unsigned char)*rest)) ||
        (strstr(format, "%Y") && found.tm_year < 1970 - TM_FIRST_YEAR))
        return NULL;
    // strptime works out a weekday from any date.
    found.tm_wday = strstr(format, "%a") ? found.tm_wday : fields->tm_wday;
    *fields = found;
    return rest;
}

static const char *match_word(const char *text, const char *word)
{
    size_t length = strlen(word);
    return strncasecmp(text, word, length) == 0 && !isalpha((unsigned char)text[length]) ? text + length
                                                                                         : NULL;
}

static const char *read_named_day(const char *text, struct written_time *written)
{
    const char *today = match_word(text, "today"), *rest = today ? today : match_word(text, "yesterday");
    if (!rest)
        return NULL;
    struct tm day = local_fields(time(NULL));
    day.tm_mday -= !today;
    timegm(&day);
    written->fields.tm_year = day.tm_year;
    written->fields.tm_mon = day.tm_mon;
    written->fields.tm_mday = day.tm_mday;
    written->has_day = written->has_year = true;
    return rest;
}

static const char *read_day(const char *text, struct written_time *written)
{
    static const char *const formats[] = {"%Y-%m-%d", "%Y/%m/%d", "%Y%m%d",   "%d.%m.%Y", "%d/%m/%Y",
                                          "%m/%d/%Y", "%d/%b/%Y", "%d-%b-%Y", "%b %dst",  "%b %dnd",
                                          "%b %drd",  "%b %dth",  "%b %d",    "%d %b"};
    for (size_t i = 0; i < LENGTH(formats); i++) {
        const char *rest = match(text, formats[i], &written->fields);
        if (!rest)
            continue;
        written->has_day = true;
        written->has_year = strstr(formats[i], "%Y") != NULL;
        written->has_two_readings = text_equal(formats[i], "%d/%m/%Y") && written->fields.tm_mday <= 12 &&
                                    written->fields.tm_mday != written->fields.tm_mon + 1;
        // A web server's log has a colon before the time.
        return rest + (*rest == ':' && written->has_year);
    }
    return read_named_day(text, written);
}

static const char *read_fraction(const char *text, uint64_t *fraction_us)
{
    if ((*text != '.' && *text != ',') || !isdigit((unsigned char)text[1]))
        return text;
    for (uint64_t unit = MILLION / 10; isdigit((unsigned char)*++text); unit /= 10)
        *fraction_us += (uint64_t)(*text - '0') * unit;
    return text;
}

static const char *read_time_of_day(const char *text, struct written_time *written)
{
    static const char *const formats[] = {"%I:%M:%S %p", "%I:%M %p",  "%I %p",  "%H:%M:%S",
                                          "%H:%M",       "T%H:%M:%S", "T%H:%M", "T%H%M%S"};
    for (size_t i = 0; i < LENGTH(formats); i++) {
        const char *rest = match(text, formats[i], &written->fields);
        if (!rest)
            continue;
        written->has_time = true;
        written->precision_s = strstr(formats[i], "%S") ? 1 : 60;
        return text_ends_with(formats[i], "%S") ? read_fraction(rest, &written->fraction_us) : rest;
    }
    return NULL;
}

static const char *read_zone(const char *text, struct written_time *written)
{
    const char *universal = match_word(text, "UTC") ?: match_word(text, "GMT") ?: match_word(text, "Z");
    struct tm zone = {0};
    const char *rest = match(universal ? universal : text, "%z", &zone) ?: universal;
    written->has_offset = rest != NULL;
    written->offset_s = zone.tm_gmtoff;
    if (rest || !isupper((unsigned char)*text))
        return rest;
    size_t length = strcspn(text, " ,");
    snprintf(written->zone, sizeof written->zone, "%.*s", (int)length, text);
    return text + length;
}

static const char *read_part(const char *text, struct written_time *written)
{
    const char *rest = match_word(text, "at");
    if (!rest && !written->has_day)
        rest = read_day(text, written);
    if (!rest && !written->has_time)
        rest = read_time_of_day(text, written);
    if (!rest && written->fields.tm_wday < 0)
        rest = match(text, "%a", &written->fields);
    if (!rest && written->has_day && !written->has_year)
        written->has_year = (rest = match(text, "%Y", &written->fields)) != NULL;
    if (!rest && (written->has_time || written->has_day) && !written->has_offset && !*written->zone)
        rest = read_zone(text, written);
    return rest;
}

static bool read_written_time(const char *text, struct written_time *written)
{
    *written = (struct written_time){{.tm_wday = -1}, .precision_s = DAY_S};
    while (text && *(text += strspn(text, " \t,")))
        text = read_part(text, written);
    return text && (written->has_day || written->has_time || written->fields.tm_wday >= 0);
}

// Reads "now", "2 hours ago" and "@1767000000", which need no calendar.
static bool read_instant(const char *text, uint64_t *time_us)
{
    static const char ago[] = " ago";
    uint64_t now_us = (uint64_t)time(NULL) * MILLION, before_us = 0;
    if (*text == '@')
        return !text[1 + strspn(text + 1, "0123456789.")] && parse_duration(text + 1, time_us);
    AUTO_FREE char *length =
        text_ends_with(text, ago) ? must_strndup(text, strlen(text) - strlen(ago)) : NULL;
    if (length ? !parse_duration(length, &before_us) : strcasecmp(text, "now") != 0)
        return false;
    *time_us = now_us - MINIMUM(before_us, now_us);
    return true;
}

enum clock_form clock_form_of(const char *text)
{
    uint64_t time_us;
    struct written_time written;
    if (*text == '-')
        return parse_duration(text + 1, &time_us) ? CLOCK_BEFORE_END : CLOCK_NONE;
    return read_instant(text, &time_us) || read_written_time(text, &written) ? CLOCK_ABSOLUTE : CLOCK_NONE;
}

// The instants at which a clock showed a time on one day. A change of the clocks makes that none or two.
struct instants {
    uint64_t times_us[2]; // if there is none, the first is near the change
    size_t count;
    bool has_other_zone; // the local one had another name then
};

static uint64_t microseconds_of(const struct written_time *written, time_t time)
{
    return (uint64_t)MAXIMUM(time, 0) * MILLION + written->fraction_us;
}

static struct instants instants_on(const struct written_time *written, struct tm day)
{
    struct tm wanted = {MINIMUM(written->fields.tm_sec, 59),
                        written->fields.tm_min,
                        written->fields.tm_hour,
                        day.tm_mday,
                        day.tm_mon,
                        day.tm_year,
                        .tm_isdst = -1},
              copy = wanted;
    time_t guess = written->has_offset ? timegm(&copy) - written->offset_s : mktime(&copy);
    struct instants instants = {{microseconds_of(written, guess)}, written->has_offset};
    // Where the clocks skip midnight, a day still has a start.
    if (written->has_offset || (!written->has_time && !*written->zone))
        return (struct instants){{instants.times_us[0]}, 1};
    for (int is_summer = 1; is_summer >= 0; is_summer--) {
        copy = wanted;
        copy.tm_isdst = is_summer;
        time_t time = mktime(&copy);
        uint64_t time_us = microseconds_of(written, time);
        struct tm shown = local_fields(time);
        if (shown.tm_hour != wanted.tm_hour || shown.tm_min != wanted.tm_min ||
            (instants.count && instants.times_us[0] == time_us))
            continue;
        if (*written->zone && (!shown.tm_zone || !text_equal(shown.tm_zone, written->zone)))
            instants.has_other_zone = true;
        else
            instants.times_us[instants.count++] = time_us;
    }
    return instants;
}

static bool is_within(const struct written_time *written, uint64_t time_us, struct clock_span span)
{
    return time_us + written->precision_s * MILLION > span.start_us && time_us <= span.end_us;
}

static bool choose_instant(const struct written_time *written, struct instants instants,
                           struct clock_span span, uint64_t *time_us, struct error *error)
{
    const uint64_t *times_us = instants.times_us;
    if (!instants.count && instants.has_other_zone)
        return fail(error,
                    "the local zone was then %s, and no other is known by name but UTC; give an offset such "
                    "as +01:00",
                    format_clock(times_us[0], "%Z").text);
    if (!instants.count)
        return fail(error, "the clocks skipped that time when they were put forward on %s",
                    format_clock(times_us[0], "%F").text);
    bool takes_second = instants.count == 2 && is_within(written, times_us[1], span);
    if (takes_second && is_within(written, times_us[0], span))
        return fail(error, "that time came twice when the clocks were put back on %s; add %s or %s",
                    format_clock(times_us[0], "%F").text, format_clock(times_us[0], "%z").text,
                    format_clock(times_us[1], "%z").text);
    *time_us = times_us[takes_second];
    return true;
}

static bool find_on_date(const struct written_time *written, struct clock_span span, uint64_t *time_us,
                         struct error *error)
{
    struct tm day = written->fields;
    if (written->has_two_readings)
        return fail(error, "either number could be the month; write the date as YYYY-MM-DD");
    day.tm_sec = 0;
    timegm(&day);
    if (day.tm_mday != written->fields.tm_mday)
        return fail(error, "that month has no such day");
    if (written->fields.tm_wday >= 0 && written->fields.tm_wday != day.tm_wday)
        return fail(error, "that date falls on another day of the week");
    return choose_instant(written, instants_on(written, day), span, time_us, error);
}

// A date without a year, which lies outside the recording, is taken from the nearest year.
static bool find_in_years(struct written_time written, struct clock_span span, uint64_t *time_us,
                          struct error *error)
{
    int last_year = local_fields((time_t)(span.end_us / MILLION)).tm_year + 1, best_year = last_year;
    uint64_t least_us = UINT64_MAX;
    for (written.fields.tm_year = last_year; written.fields.tm_year >= last_year - 2;
         written.fields.tm_year--) {
        uint64_t at_us = instants_on(&written, written.fields).times_us[0];
        uint64_t distance_us =
            at_us > span.end_us ? at_us - span.end_us : span.start_us - MINIMUM(span.start_us, at_us);
        best_year = distance_us < least_us ? written.fields.tm_year : best_year;
        least_us = MINIMUM(least_us, distance_us);
    }
    written.fields.tm_year = best_year;
    return find_on_date(&written, span, time_us, error);
}

static bool find_in_days(const struct written_time *written, struct clock_span span, uint64_t *time_us,
                         struct error *error)
{
    // A week has every weekday, and another zone may be two days ahead or behind.
    enum { MARGIN = 2, DAYS = 7 + 2 * MARGIN };
    for (int back = 0; back <= DAYS; back++) {
        struct tm day = local_fields((time_t)(span.end_us / MILLION));
        day.tm_mday += MARGIN - back;
        timegm(&day);
        struct instants instants = instants_on(written, day);
        if ((written->fields.tm_wday < 0 || written->fields.tm_wday == day.tm_wday) &&
            (is_within(written, instants.times_us[0], span) ||
             (instants.count == 2 && is_within(written, instants.times_us[1], span))))
            return choose_instant(written, instants, span, time_us, error);
    }
    return fail(error, "that time lies outside the recording");
}

bool clock_time_find(const char *text, struct clock_span recording, uint64_t before_us, uint64_t *time_us,
                     struct error *error)
{
    struct written_time written;
    if (*text == '-' && parse_duration(text + 1, time_us)) {
        *time_us = recording.end_us - MINIMUM(recording.end_us, *time_us);
        return true;
    }
    if (read_instant(text, time_us))
        return true;
    if (!read_written_time(text, &written))
        return fail(error, "that is not a time");
    if (written.has_day)
        return written.has_year ? find_on_date(&written, recording, time_us, error)
                                : find_in_years(written, recording, time_us, error);
    struct clock_span earlier = {recording.start_us, MINIMUM(recording.end_us, before_us - 1)};
    return find_in_days(&written, earlier, time_us, error) ||
           (before_us && find_in_days(&written, recording, time_us, error));
}
