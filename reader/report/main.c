// memreport: reads a trace and prints a report.
#include "reader/report/report.h"
#include "share/util/files.h"
#include "share/util/getopt_error.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <fcntl.h>
#include <limits.h>
#include <locale.h>
#include <signal.h>

enum { EXIT_ERROR = 2 };

static const char help[] =
    "Usage: memreport [OPTION...] TRACE\n"
    "\n"
    "Shows which lines hold the memory, from a trace that memattach has written or is still writing.\n"
    "\n"
    "      --cost COST       what to rank by: leaked (default), peak, allocations,\n"
    "                        allocated or temporary\n"
    "      --format FORMAT   text (default), json, or folded stacks for flame graph tools\n"
    "  -o, --output FILE     write there; the format is guessed from the name\n"
    "      --top N           how many sites to show (default 10 in text, else all)\n"
    "  -h, --help            show this text\n"
    "  -V, --version         show the version\n"
    "\n"
    "See memreport(1).\n";

enum format { FORMAT_TEXT, FORMAT_JSON, FORMAT_FOLDED, FORMAT_COUNT };
static const char *const format_names[FORMAT_COUNT] = {"text", "json", "folded"};
static void (*const format_writers[FORMAT_COUNT])(const struct report *) = {report_text, report_json,
                                                                            report_folded};

struct options {
    const char *trace, *output;
    size_t format; // FORMAT_COUNT until it is known
    size_t cost;
    uint64_t top;
};

static bool choose(const char *what, const char *const *names, size_t count, size_t *choice,
                   struct error *error)
{
    for (*choice = 0; *choice < count; ++*choice) {
        if (strcasecmp(optarg, names[*choice]) == 0)
            return true;
    }
    error_set(error, "there is no %s '%s'; choose %s", what, optarg, names[0]);
    for (size_t i = 1; i < count; i++)
        error_set(error, "%s%s%s", error->text, i + 1 < count ? ", " : " or ", names[i]);
    return false;
}

enum { OPTION_COST = UCHAR_MAX + 1, OPTION_FORMAT, OPTION_TOP };

static bool take_option(struct options *options, int option, char **arguments, struct error *error)
{
    switch (option) {
    case OPTION_COST:
        return choose("cost", cost_names, COST_KINDS, &options->cost, error);
    case OPTION_FORMAT:
        return choose("format", format_names, FORMAT_COUNT, &options->format, error);
    case OPTION_TOP:
        return (parse_count(optarg, UINT64_MAX, &options->top) && options->top) ||
               fail(error, "--top takes a number from 1 up, not '%s'", optarg);
    case 'o':
        options->output = text_equal(optarg, "-") ? NULL : optarg;
        return true;
    case 'h':
        fputs(help, stdout);
        exit(0);
    case 'V':
        puts("memreport " PACKAGE_VERSION);
        exit(0);
    default:
        return getopt_error(option, arguments, error);
    }
}

static bool guess_format(struct options *options, struct error *error)
{
    const char *extension = options->output ? strrchr(path_file_name(options->output), '.') : NULL;
    for (options->format = 0; extension && options->format < FORMAT_COUNT; options->format++) {
        if (strcasecmp(extension + 1, format_names[options->format]) == 0)
            return true;
    }
    options->format = FORMAT_TEXT;
    return !extension || strcasecmp(extension, ".txt") == 0 || strcasecmp(extension, ".log") == 0 ||
           fail(error,
                "cannot tell the format from the name %s; end it in .txt, .json or .folded, or give --format",
                options->output);
}

static bool read_options(struct options *options, int count, char **arguments, struct error *error)
{
    static const struct option long_options[] = {
        {"cost", required_argument, NULL, OPTION_COST},
        {"format", required_argument, NULL, OPTION_FORMAT},
        {"output", required_argument, NULL, 'o'},
        {"top", required_argument, NULL, OPTION_TOP},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {0},
    };
    *options = (struct options){.format = FORMAT_COUNT, .cost = COST_LEAKED};
    for (int option; (option = getopt_long(count, arguments, ":o:hV", long_options, NULL)) != -1;) {
        if (!take_option(options, option, arguments, error))
            return false;
    }
    if (optind != count - 1)
        return fail(error, optind == count ? "give a trace, as in: memreport memattach.nginx.4312.zst"
                                           : "give one trace at a time");
    options->trace = arguments[optind];
    return options->format != FORMAT_COUNT || guess_format(options, error);
}

static bool write_report(const struct options *options, const struct profile *profile, int trace,
                         struct error *error)
{
    const char *name = options->output ? options->output : "standard output";
    AUTO_CLOSE int existing = options->output ? open(options->output, O_PATH | O_CLOEXEC) : -1;
    if (same_file(existing, trace))
        return fail(error, "%s is the trace itself; choose another file with -o", name);
    FILE *out = options->output ? fopen(options->output, "we") : stdout;
    if (!out)
        return fail(error, "cannot write %s: %s; choose another file with -o", name, strerror(errno));
    format_writers[options->format](&(struct report){profile, options->cost, options->top, out});
    bool written = !ferror(out);
    if (fclose(out) != 0 || !written)
        return fail(error, "cannot write %s: %s; make room, or choose another file with -o", name,
                    strerror(errno));
    if (options->format != FORMAT_TEXT || options->output) {
        caveat_list caveats = report_caveats(profile);
        vector_for_each(caveat, &caveats)
            say("%s", *caveat);
        caveats_deinit(&caveats);
    }
    return true;
}

static bool report_on_trace(const struct options *options, struct error *error)
{
    struct profile profile;
    AUTO_CLOSE int trace =
        text_equal(options->trace, "-") ? dup(STDIN_FILENO) : open(options->trace, O_RDONLY | O_CLOEXEC);
    if (trace < 0)
        return fail(error, "cannot read %s: %s; %s", options->trace, strerror(errno),
                    errno == EACCES ? "a trace is private to the user who recorded it, so use sudo or chown"
                                    : "check its name");
    bool done = (profile_init(&profile, trace, error) ||
                 fail(error, "cannot read %s: %s", options->trace, error->text)) &&
                write_report(options, &profile, trace, error);
    profile_deinit(&profile);
    return done;
}

int main(int argc, char **argv)
{
    struct options options;
    struct error error;
    setlocale(LC_CTYPE, "");
    // Piping into head ends us silently, even where the caller ignores the signal.
    signal(SIGPIPE, SIG_DFL);
    if (read_options(&options, argc, argv, &error) && report_on_trace(&options, &error))
        return 0;
    say("%s", error.text);
    return EXIT_ERROR;
}
