// memreport: reads traces and writes a report.
#include "reader/analysis/load/load.h"
#include "reader/analysis/service/folders.h"
#include "reader/live/follow.h"
#include "reader/report/caveats.h"
#include "reader/report/text/text.h"
#include "share/util/files.h"
#include "share/util/text.h"

#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <sys/mman.h>

enum { EXIT_OVER_LIMIT = 1, EXIT_ERROR = 2 };

// When progress is next shown, or 0 if there is no terminal to show it on.
static uint64_t progress_due_us;
static bool progress_is_shown;

// `total` is 0 where it is not known.
static void show_progress(void *context, uint64_t done, uint64_t total)
{
    enum { EVERY_US = 100000 };
    (void)context;
    if (!progress_due_us || monotonic_us() < progress_due_us)
        return;
    if (total)
        fprintf(stderr, "\rmemreport: reading, %.0f%%\033[K", MINIMUM(percentage(done, total), 100));
    else
        fprintf(stderr, "\rmemreport: reading, %s\033[K", human_bytes(done).text);
    progress_due_us = monotonic_us() + EVERY_US;
    progress_is_shown = true;
}

static void add_symbols(void *places, struct profile *profile)
{
    symbolize_offline(places, profile);
}

// A trace is read twice, so one that comes through a pipe is copied first.
static int copy_to_memory(int pipe)
{
    AUTO_CLOSE int copy = memfd_create("trace", MFD_CLOEXEC);
    char block[65536];
    uint64_t done = 0;
    for (ssize_t size; (size = TEMP_FAILURE_RETRY(read(pipe, block, sizeof block)));) {
        if (size < 0 || !write_fully(copy, block, (size_t)size))
            return -1;
        show_progress(NULL, done += (uint64_t)size, 0);
    }
    return take_fd(&copy);
}

static bool open_traces(struct report_options *options, struct error *error)
{
    allow_many_descriptors();
    decompressors_start_reusing();
    vector_for_each(file, &options->query.files) {
        AUTO_CLOSE int fd =
            text_equal(file->name, "-") ? dup(STDIN_FILENO) : open(file->name, O_RDONLY | O_CLOEXEC);
        file->fd = fd >= 0 && lseek(fd, 0, SEEK_CUR) < 0 ? copy_to_memory(fd) : take_fd(&fd);
        if (file->fd < 0)
            return fail(error, "cannot read %s: %s; %s", file->name, strerror(errno),
                        errno == EACCES
                            ? "a trace is private to the user who recorded it, so use sudo or chown"
                            : "check its name");
    }
    if (!options->follow && !folders_open(&options->query, error))
        return false;
    AUTO_CLOSE int output = options->output ? open(options->output, O_PATH | O_CLOEXEC) : -1;
    vector_for_each(file, &options->query.files) {
        if (same_file(output, file->fd))
            return fail(error, "%s is the trace itself; choose another file with -o", options->output);
    }
    return true;
}

static bool write_report(struct report_options *options, struct error *error)
{
    const char *name = options->output ? options->output : "standard output";
    FILE *out = options->report.out = options->output ? fopen(options->output, "we") : stdout;
    if (!out)
        return fail(error, "cannot write %s: %s; choose another file with -o", name, strerror(errno));
    options->format->write(&options->report);
    bool written = !ferror(out);
    if (fclose(out) != 0 || !written)
        return fail(error, "cannot write %s: %s; make room, or choose another file with -o", name,
                    strerror(errno));
    if (options->format->write != report_text || options->output) {
        AUTO(caveats) caveats = report_caveats(&options->report);
        vector_for_each(caveat, &caveats.list)
            say("%s", *caveat);
    }
    return true;
}

// With a base, the limit applies to the increase.
static uint64_t judged_cost(const struct profile *profile, enum cost_kind kind)
{
    uint64_t cost = profile->totals.of[kind];
    return cost - MINIMUM(cost, profile->base_totals.of[kind]);
}

static bool exceeds_limit(const struct report_options *options, const struct profile *profile)
{
    const struct report *report = &options->report;
    if (!options->has_limit)
        return false;
    uint64_t cost = judged_cost(profile, report->cost);
    vector_for_each(source, &profile->sources) {
        AUTO(profile) layer = {0};
        if (profile->has_separate_layers && report_is_layer(profile, source) &&
            report_load_costs(report, profile_text(profile, source->name), &layer))
            cost = MAXIMUM(cost, judged_cost(&layer, report->cost));
    }
    if (cost <= options->limit)
        return false;
    say("%s%s: %s, over the limit of %s", profile->has_base ? "increase in " : "", cost_titles[report->cost],
        human_count(cost).text, human_count(options->limit).text);
    return true;
}

static bool load_traces(struct report_options *options, struct profile *profile, struct error *error)
{
    options->query.add_symbols = add_symbols;
    options->query.show_progress = show_progress;
    options->query.context = &options->symbol_places;
    bool loaded = profile_init(profile, &options->query, error);
    fputs(progress_is_shown ? "\r\033[K" : "", stderr);
    if (!loaded)
        return false;
    if (options->report.cost == COST_UNREACHABLE && !profile->was_scanned)
        return fail(error,
                    "nothing is known of unreachable blocks here; record with --find-leaks, which scans "
                    "the heap when recording ends, and leave out --to and --source");
    if (profile->is_by_holder && profile_counts_kernel(profile))
        return fail(error, "holders are known for blocks, not for mappings or faults; leave out --source");
    if (profile->is_by_holder && !profile->traces.items[0].snapshot.count &&
        options->report.cost != COST_LEAKED && options->report.cost != COST_UNREACHABLE)
        return fail(
            error,
            "holders are known only for the blocks that were in use when recording ended; leave out --cost");
    if (options->report.cost == COST_TEMPORARY && estimates_interval(profile))
        return fail(error, "--cost=temporary needs every block; record without --sample");
    suppressions_apply(&options->suppressions, profile);
    if (options->format->shows_trends)
        report_judge(profile, &options->query);
    options->report.profile = profile;
    return true;
}

int main(int argc, char **argv)
{
    enum { PROGRESS_DELAY_US = 1000000 };
    // These two are in use until the process ends, so they are never freed.
    static struct report_options options;
    static struct profile profile;
    struct error error;
    setlocale(LC_CTYPE, "");
    // Piping into head should end memreport silently, even if the caller ignores SIGPIPE.
    signal(SIGPIPE, SIG_DFL);
    progress_due_us = isatty(STDERR_FILENO) ? monotonic_us() + PROGRESS_DELAY_US : 0;
    bool ready = report_options_init(&options, argc, argv, &error) && open_traces(&options, &error);
    if (ready && options.follow && live_follow(&options, &error))
        return 0;
    if (ready && !options.follow && load_traces(&options, &profile, &error) && write_report(&options, &error))
        return exceeds_limit(&options, &profile) ? EXIT_OVER_LIMIT : 0;
    say("%s", error.text);
    return EXIT_ERROR;
}
