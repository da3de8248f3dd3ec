#include "attach/console.h"

#include "share/util/text.h"
#include "share/util/units.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>

static bool has_status_line, status_is_shown, is_held;
static VECTOR(char *) held_lines;

bool console_can_redraw(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDERR_FILENO) && !(terminal && text_equal(terminal, "dumb"));
}

void console_init(bool shares_terminal_with_program)
{
    // Under run, a line that keeps rewriting itself would garble the program's output.
    has_status_line = console_can_redraw() && !(shares_terminal_with_program && isatty(STDOUT_FILENO));
}

// Each allocation with its free adds about a tenth of a microsecond, so this is a fifth of a processor.
static bool is_slowing(const struct options *options, uint64_t allocations_per_s)
{
    enum { SLOWING_RATE = 2000000 };
    return !options->sample_interval && allocations_per_s > SLOWING_RATE;
}

void console_show_status(const struct options *options, uint64_t elapsed_us, uint64_t live_bytes,
                         uint64_t allocations_per_s, size_t process_count)
{
    struct winsize window = {0};
    char line[200], processes[40] = "";
    if (!has_status_line || is_held || tcgetpgrp(STDERR_FILENO) != getpgrp())
        return;
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    if (process_count > 1)
        snprintf(processes, sizeof processes, "   %zu processes", process_count);
    snprintf(line, sizeof line, "recording %s   %s live   %s allocations/s%s%s",
             human_duration(elapsed_us).text, human_bytes(live_bytes).text,
             human_count(allocations_per_s).text, processes,
             is_slowing(options, allocations_per_s / process_count) ? "   slowing it: try --sample" : "");
    fprintf(stderr, "\r%.*s\033[K", window.ws_col ? window.ws_col - 1 : (int)sizeof line, line);
    status_is_shown = true;
}

void console_clear_status(void)
{
    if (status_is_shown)
        fputs("\r\033[K", stderr);
    status_is_shown = false;
}

void console_say(const char *format, ...)
{
    char line[sizeof(struct error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    console_clear_status();
    if (is_held)
        vector_push(&held_lines, must_strdup(line));
    else
        say("%s", line);
}

void console_hold(bool holding)
{
    console_clear_status();
    is_held = holding;
    if (holding)
        return;
    vector_for_each(line, &held_lines) {
        say("%s", *line);
        free(*line);
    }
    vector_deinit(&held_lines);
}

void console_announce(const struct recording *recording, const struct options *options)
{
    console_say("attached to %d (%s), recording to %s%s", recording->target.pid, recording->target.name,
                recording->output.path, options->command ? "" : "; Ctrl-C detaches");
}

static void warn_of_unseen_growth(const struct control_totals *totals)
{
    // Above what the library itself adds, and what an allocator's overhead explains.
    enum { NOTABLE_BYTES = 24 << 20, NOTABLE_FACTOR = 4 };
    uint64_t growth = totals->rss > totals->first_rss ? totals->rss - totals->first_rss : 0;
    if (growth > NOTABLE_BYTES && growth / NOTABLE_FACTOR > totals->peak_bytes)
        console_say("RSS grew by %s, which the allocations seen do not explain. The program may map memory "
                    "itself (see "
                    "memreport --source=mmap), or have a stripped allocator linked in (keep its symbols)",
                    human_bytes(growth).text);
}

bool console_summarise(const struct recording *recording, const struct options *options)
{
    const struct control_totals *totals = &recording->totals;
    const struct target *target = &recording->target;
    AUTO_FREE char *reason = recording->reader_finished
                                 ? end_reason_text(recording->reason, recording->detail)
                                 : must_strdup("the reader was killed");
    AUTO_FREE char *path = text_shell_word(recording->output.path);
    bool failed = !recording->reader_finished || end_reason_is_failure(recording->reason);
    console_say("recording of %d (%s) %s because %s", target->pid, target->name,
                failed ? "was cut short" : "ended", reason);
    static const char *const events[TRACKABLE_SOURCES] = {"allocation", "mapping", "heap expansion",
                                                          "page fault"};
    console_say("%s%s %s%s in %s; %s not freed, peak %s",
                options->sample_interval && options->track & TRACK_HEAP ? "estimated from samples: " : "",
                human_count(totals->allocations).text, events[totals->source % TRACKABLE_SOURCES],
                totals->allocations == 1 ? "" : "s", human_duration(totals->elapsed_us).text,
                human_bytes(totals->live_bytes).text, human_bytes(totals->peak_bytes).text);
    if (totals->lost_events)
        console_say("%s events could not be recorded, so the figures are not exact",
                    human_count(totals->lost_events).text);
    if (!options->sample_interval)
        pools_summarise(&options->pools, totals);
    else if (options->pools.settings.count)
        console_say("the hits of the pools' hooks are counted only without --sample");
    if (is_slowing(options,
                   (uint64_t)((double)totals->allocations * 1e6 / (double)(totals->elapsed_us + 1))) &&
        totals->elapsed_us > 1000000)
        console_say(
            "recording so many allocations has slowed the program a lot; --sample costs next to nothing");
    if (totals->lost_faults)
        console_say("%s page faults came too fast to be recorded, so their figures are too low",
                    human_count(totals->lost_faults).text);
    if (options->track & TRACK_HEAP)
        warn_of_unseen_growth(totals);
    console_say("next: memreport %s%s", path[0] == '-' ? "./" : "", path);
    return !failed;
}
