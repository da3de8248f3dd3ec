// memreport: reads traces and writes a report.
#include "reader/analysis/estimates.h"
#include "reader/live/follow.h"
#include "share/util/files.h"
#include "share/util/text.h"

#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <sys/mman.h>

enum { EXIT_OVER_LIMIT = 1, EXIT_ERROR = 2 };

// When progress is next due; 0 where there is no terminal to show it on.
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
    symbols_add_afterwards(places, profile);
}

// A trace is read twice, which a pipe does not allow.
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
    AUTO_CLOSE int output = options->output ? open(options->output, O_PATH | O_CLOEXEC) : -1;
    allow_many_descriptors();
    vector_for_each(file, &options->query.files) {
        AUTO_CLOSE int fd =
            text_equal(file->name, "-") ? dup(STDIN_FILENO) : open(file->name, O_RDONLY | O_CLOEXEC);
        file->fd = fd >= 0 && lseek(fd, 0, SEEK_CUR) < 0 ? copy_to_memory(fd) : take_fd(&fd);
        if (file->fd < 0)
            return fail(error, "cannot read %s: %s; %s", file->name, strerror(errno),
                        errno == EACCES
                            ? "a trace is private to the user who recorded it, so use sudo or chown"
                            : "check its name");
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
        caveat_list caveats = report_caveats(&options->report);
        vector_for_each(caveat, &caveats)
            say("%s", *caveat);
        caveats_deinit(&caveats);
    }
    return true;
}

// Against a base, it is the increase that is limited.
static bool exceeds_limit(const struct report_options *options, const struct profile *profile)
{
    const struct report *report = &options->report;
    uint64_t cost = profile->totals.of[report->cost], base = profile->base_totals.of[report->cost];
    if (!options->has_limit || cost <= base || cost - base <= options->limit)
        return false;
    say("%s%s: %s, over the limit of %s", profile->has_base ? "increase in " : "", cost_titles[report->cost],
        human_count(cost - base).text, human_count(options->limit).text);
    return true;
}

static int report_on_traces(struct report_options *options, struct error *error)
{
    struct profile profile;
    int status = EXIT_ERROR;
    options->query.add_symbols = add_symbols;
    options->query.show_progress = show_progress;
    options->query.context = &options->symbol_places;
    bool loaded = profile_init(&profile, &options->query, error);
    fputs(progress_is_shown ? "\r\033[K" : "", stderr);
    if (loaded && options->report.cost == COST_UNREACHABLE && !profile.was_scanned)
        loaded =
            fail(error, "nothing is known of unreachable blocks here; record with --find-leaks, which scans "
                        "the heap when recording ends, and leave out --to and --source");
    if (loaded && options->report.cost == COST_TEMPORARY && estimates_interval(&profile))
        loaded = fail(error, "--cost=temporary needs every block; record without --sample");
    if (loaded) {
        suppressions_apply(&options->suppressions, &profile);
        options->report.profile = &profile;
        options->report.query = &options->query;
        options->report.suppressions = &options->suppressions;
        if (write_report(options, error))
            status = exceeds_limit(options, &profile) ? EXIT_OVER_LIMIT : 0;
        options->report.profile = NULL;
    }
    profile_deinit(&profile);
    return status;
}

int main(int argc, char **argv)
{
    enum { PATIENCE_US = 1000000 };
    struct report_options options;
    struct error error;
    setlocale(LC_CTYPE, "");
    // Piping into head ends us silently, even where the caller ignores the signal.
    signal(SIGPIPE, SIG_DFL);
    progress_due_us = isatty(STDERR_FILENO) ? monotonic_us() + PATIENCE_US : 0;
    bool ready = report_options_init(&options, argc, argv, &error) && open_traces(&options, &error);
    int status = EXIT_ERROR;
    if (ready && options.follow)
        status = live_follow(&options, &error) ? 0 : EXIT_ERROR;
    else if (ready)
        status = report_on_traces(&options, &error);
    if (status == EXIT_ERROR)
        say("%s", error.text);
    report_options_deinit(&options);
    return status;
}
