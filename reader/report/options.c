#include "reader/report/options.h"

#include "share/util/getopt_error.h"
#include "share/util/text.h"

#include <limits.h>
#include <sys/stat.h>

static const char help[] =
    "Usage: memreport [OPTION...] TRACE...\n"
    "\n"
    "Shows what is growing, and which lines hold the memory, from traces that memattach has written\n"
    "or is still writing. Several traces are merged.\n"
    "\n"
    "What to count\n"
    "      --cost COST           leaked (default), peak, allocations, allocated, temporary or unreachable\n"
    "      --source SOURCE       heap (default), mmap, brk, faults, lua, python, postgres or a pool\n"
    "      --from TIME|MARK      only blocks allocated from then on: 90s, 2m\n"
    "      --to TIME|MARK        as things stood then\n"
    "      --older-than TIME     only blocks allocated at least that long before the end\n"
    "      --thread ID|NAME      only this thread's blocks\n"
    "      --focus PATTERN       only stacks with this function, file or module\n"
    "      --ignore PATTERN      no stacks with it\n"
    "      --diff BASE           what has changed since this trace\n"
    "      --suppressions FILE   known leaks, as lines of leak:PATTERN\n"
    "      --no-default-suppressions   also show what libc takes once and keeps\n"
    "      --fail-over SIZE      exit with 1 if the cost is higher: 10M, 1.5 GiB\n"
    "How to show it\n"
    "      --format FORMAT       text (default), json, folded, svg, html, pprof, massif or lines\n"
    "  -o, --output FILE         write there; the format is guessed from the name\n"
    "      --top N               how many sites (default 10 in text, else all)\n"
    "      --tree                a call tree, from the outermost callers down\n"
    "      --reverse             merge stacks from the allocating end\n"
    "      --inverted            draw the flame graph from the top down\n"
    "      --leak-only           nothing but the leaks\n"
    "      --interpreter-frames  show an interpreter's own frames between a script's\n"
    "      --follow              a live view of traces that are growing\n"
    "How much of a long trace to read\n"
    "      --budget SIZE         beyond this, read summaries: the same figures, coarser trends (default "
    "48M)\n"
    "      --exact               read every chunk, for the highest peak in a window with filters\n"
    "Where to find symbols that a trace lacks, besides DEBUGINFOD_URLS\n"
    "      --debug-dir DIR       a folder of debug files or unstripped builds\n"
    "      --sysroot DIR         a copy of the recorded machine's files\n"
    "\n"
    "  -h, --help                show this text\n"
    "  -V, --version             show the version\n"
    "\n"
    "See memreport(1), and memattach(7) for a worked example.\n";

static const struct format formats[] = {
    {"text", {".txt", ".log", ".text"}, report_text},
    {"json", {".json"}, report_json},
    {"folded", {".folded", ".collapsed"}, report_folded},
    {"svg", {".svg"}, report_svg},
    {"html", {".html", ".htm"}, report_html},
    {"pprof", {".pprof", ".pb.gz", ".pprof.gz"}, report_pprof},
    {"massif", {".massif", "massif.out"}, report_massif},
    {"lines", {".lines"}, report_lines},
};

enum option_code {
    OPTION_COST = UCHAR_MAX + 1,
    OPTION_SOURCE,
    OPTION_INTERPRETER_FRAMES,
    OPTION_FOLLOW,
    OPTION_FROM,
    OPTION_TO,
    OPTION_OLDER_THAN,
    OPTION_THREAD,
    OPTION_FOCUS,
    OPTION_IGNORE,
    OPTION_DIFF,
    OPTION_SUPPRESSIONS,
    OPTION_NO_DEFAULT_SUPPRESSIONS,
    OPTION_FAIL_OVER,
    OPTION_BUDGET,
    OPTION_EXACT,
    OPTION_FORMAT,
    OPTION_TOP,
    OPTION_TREE,
    OPTION_REVERSE,
    OPTION_INVERTED,
    OPTION_LEAK_ONLY,
    OPTION_DEBUG_DIR,
    OPTION_SYSROOT,
};

#define VALUE(name, code) \
    { \
        name, required_argument, NULL, code \
    }
#define FLAG(name, code) \
    { \
        name, no_argument, NULL, code \
    }

static const struct option long_options[] = {
    VALUE("cost", OPTION_COST),
    VALUE("source", OPTION_SOURCE),
    FLAG("interpreter-frames", OPTION_INTERPRETER_FRAMES),
    FLAG("follow", OPTION_FOLLOW),
    VALUE("from", OPTION_FROM),
    VALUE("to", OPTION_TO),
    VALUE("older-than", OPTION_OLDER_THAN),
    VALUE("thread", OPTION_THREAD),
    VALUE("focus", OPTION_FOCUS),
    VALUE("ignore", OPTION_IGNORE),
    VALUE("diff", OPTION_DIFF),
    VALUE("suppressions", OPTION_SUPPRESSIONS),
    FLAG("no-default-suppressions", OPTION_NO_DEFAULT_SUPPRESSIONS),
    VALUE("fail-over", OPTION_FAIL_OVER),
    VALUE("budget", OPTION_BUDGET),
    FLAG("exact", OPTION_EXACT),
    VALUE("format", OPTION_FORMAT),
    VALUE("output", 'o'),
    VALUE("top", OPTION_TOP),
    FLAG("tree", OPTION_TREE),
    FLAG("reverse", OPTION_REVERSE),
    FLAG("inverted", OPTION_INVERTED),
    FLAG("leak-only", OPTION_LEAK_ONLY),
    VALUE("debug-dir", OPTION_DEBUG_DIR),
    VALUE("sysroot", OPTION_SYSROOT),
    FLAG("help", 'h'),
    FLAG("version", 'V'),
    {0},
};

// What cannot be settled until every option is known.
struct pending {
    const char *base, *limit;
    bool without_defaults, has_end;
};

static bool choose_cost(enum cost_kind *cost, struct error *error)
{
    for (*cost = 0; *cost < COST_KINDS; ++*cost) {
        if (strcasecmp(optarg, cost_names[*cost]) == 0)
            return true;
    }
    return fail(
        error, "there is no cost '%s'; choose leaked, peak, allocations, allocated, temporary or unreachable",
        optarg);
}

static bool choose_format(const struct format **format, struct error *error)
{
    for (*format = formats; *format < formats + LENGTH(formats); ++*format) {
        if (strcasecmp(optarg, (*format)->name) == 0)
            return true;
    }
    return fail(error,
                "there is no format '%s'; choose text, json, folded, svg, html, pprof, massif or lines",
                optarg);
}

static bool take_time(uint64_t *microseconds, struct error *error)
{
    return parse_duration(optarg, microseconds) ||
           fail(error, "'%s' is not a time; write it as 90, 90s, 2m or 1h30m", optarg);
}

// What is no time is taken for a mark's name.
static bool take_moment(uint64_t *microseconds, const char **mark)
{
    *mark = parse_duration(optarg, microseconds) ? NULL : optarg;
    *microseconds = *mark ? 0 : *microseconds;
    return true;
}

static bool take_word(word_list *words, struct error *error)
{
    vector_push(words, optarg);
    return *optarg || fail(error, "an empty name or pattern matches nothing useful; is a variable unset?");
}

static bool is_folder(struct error *error)
{
    struct stat status;
    return (stat(optarg, &status) == 0 && S_ISDIR(status.st_mode)) ||
           fail(error, "%s is not a folder; check its name", optarg);
}

static bool take_selection(struct report_options *options, struct pending *pending, int option,
                           char **arguments, struct error *error)
{
    struct query *query = &options->query;
    switch (option) {
    case OPTION_COST:
        return choose_cost(&options->report.cost, error);
    case OPTION_SOURCE:
        query->source = optarg;
        return true;
    case OPTION_FROM:
        return take_moment(&query->from_us, &query->from_mark);
    case OPTION_TO:
        pending->has_end = true;
        return take_moment(&query->to_us, &query->to_mark);
    case OPTION_OLDER_THAN:
        return take_time(&query->older_than_us, error);
    case OPTION_THREAD:
        return take_word(&query->threads, error);
    case OPTION_FOCUS:
        return take_word(&query->focus, error);
    case OPTION_IGNORE:
        return take_word(&query->ignore, error);
    case OPTION_DIFF:
        pending->base = optarg;
        return true;
    case OPTION_SUPPRESSIONS:
        return suppressions_read(&options->suppressions, optarg, error);
    case OPTION_NO_DEFAULT_SUPPRESSIONS:
        return pending->without_defaults = true;
    case OPTION_FAIL_OVER:
        pending->limit = optarg;
        return options->has_limit = true;
    case OPTION_DEBUG_DIR:
        return is_folder(error) && take_word(&options->symbol_places.debug_folders, error);
    case OPTION_SYSROOT:
        options->symbol_places.sysroot = optarg;
        return is_folder(error);
    default:
        return getopt_error(option, arguments, error);
    }
}

static bool take_option(struct report_options *options, struct pending *pending, int option, char **arguments,
                        struct error *error)
{
    struct report *report = &options->report;
    switch (option) {
    case OPTION_FORMAT:
        return choose_format(&options->format, error);
    case 'o':
        options->output = text_equal(optarg, "-") ? NULL : optarg;
        return true;
    case OPTION_TOP:
        return (parse_count(optarg, UINT64_MAX, &report->top) && report->top) ||
               fail(error, "--top takes a number from 1 up, not '%s'", optarg);
    case OPTION_INTERPRETER_FRAMES:
        return options->query.keeps_interpreter_frames = true;
    case OPTION_FOLLOW:
        return options->follow = true;
    case OPTION_BUDGET:
        return (parse_size(optarg, 1024, &options->query.budget) && options->query.budget) ||
               fail(error, "--budget takes a size above 0, such as 500M, not '%s'", optarg);
    case OPTION_EXACT:
        return options->query.reads_every_chunk = true;
    case OPTION_TREE:
        return report->tree = true;
    case OPTION_REVERSE:
        return report->reverse = true;
    case OPTION_INVERTED:
        return report->inverted = true;
    case OPTION_LEAK_ONLY:
        return report->leak_only = true;
    case 'h':
        fputs(help, stdout);
        exit(0);
    case 'V':
        puts("memreport " PACKAGE_VERSION);
        exit(0);
    default:
        return take_selection(options, pending, option, arguments, error);
    }
}

static bool guess_format(struct report_options *options, struct error *error)
{
    const char *name = options->output ? path_file_name(options->output) : "";
    for (options->format = formats; options->format < formats + LENGTH(formats); options->format++) {
        for (const char *const *ending = options->format->endings;
             ending < options->format->endings + 3 && *ending; ending++) {
            size_t length = strlen(*ending);
            // Valgrind's name for its output has the pid last.
            if (strlen(name) >= length &&
                strncasecmp(**ending == '.' ? name + strlen(name) - length : name, *ending, length) == 0)
                return true;
        }
    }
    options->format = formats;
    return !strchr(name, '.') ||
           fail(error,
                "cannot tell the format from the name %s; end it in .txt, .json, .folded, .svg, .html, "
                ".pprof, .massif or .lines, or give --format",
                options->output);
}

static bool check_combination(struct report_options *options, const struct pending *pending,
                              struct error *error)
{
    const struct report *report = &options->report;
    void (*write)(const struct report *) = options->format->write;
    if (pending->has_end && !options->query.to_mark && options->query.to_us <= options->query.from_us)
        return fail(error, "--to must be later than --from, and than 0");
    if (pending->base && (write == report_massif || write == report_lines))
        return fail(
            error,
            "the %s format cannot show a difference; use text, json, folded, svg, html or pprof with --diff",
            options->format->name);
    if (report->leak_only && report->cost != COST_LEAKED)
        return fail(error, "--leak-only shows leaked bytes; leave out --cost");
    if (write == report_pprof &&
        (report->cost == COST_PEAK || report->cost == COST_TEMPORARY || report->cost == COST_UNREACHABLE))
        return fail(error, "the pprof format has no sample type for --cost=%s; use svg or folded",
                    cost_names[report->cost]);
    if (write == report_pprof && !options->output && isatty(STDOUT_FILENO))
        return fail(error, "the pprof format is binary; write it to a file with -o");
    return !pending->limit ||
           parse_size(pending->limit, cost_is_count(report->cost) ? 1000 : 1024, &options->limit) ||
           fail(error, "'%s' is not a size; write it as 4096, 10M, 10MiB or 1.5 GB", pending->limit);
}

static void suit_query_to_format(struct report_options *options)
{
    struct query *query = &options->query;
    query->wants_releases = options->format->write == report_lines;
    query->is_about_peak = options->report.cost == COST_PEAK || options->format->write == report_massif;
    query->wants_steps = options->format->write == report_html;
    // A page's ranges end at steps, and the long steps of several traces do not end together.
    if (query->wants_steps && query->files.count > 1)
        query->budget = UNLIMITED_BUDGET;
}

bool report_options_init(struct report_options *options, int count, char **arguments, struct error *error)
{
    struct pending pending = {0};
    *options = (struct report_options){.report.cost = COST_LEAKED};
    for (int option; (option = getopt_long(count, arguments, ":o:hV", long_options, NULL)) != -1;) {
        if (!take_option(options, &pending, option, arguments, error))
            return false;
    }
    if (optind == count)
        return fail(error, "give a trace, as in: memreport memattach.nginx.4312.zst");
    while (optind < count)
        vector_push(&options->query.files, (struct trace_file){arguments[optind++], -1});
    if (pending.base)
        vector_push(&options->query.files, (struct trace_file){pending.base, -1, true});
    if (!pending.without_defaults)
        suppressions_add_defaults(&options->suppressions);
    if (!options->format && !guess_format(options, error))
        return false;
    suit_query_to_format(options);
    return check_combination(options, &pending, error);
}

void report_options_deinit(struct report_options *options)
{
    vector_for_each(file, &options->query.files)
        close_fd_at(&file->fd);
    vector_deinit(&options->query.files);
    vector_deinit(&options->query.threads);
    vector_deinit(&options->query.focus);
    vector_deinit(&options->query.ignore);
    vector_deinit(&options->symbol_places.debug_folders);
    suppressions_deinit(&options->suppressions);
}
