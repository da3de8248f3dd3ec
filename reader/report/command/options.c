#include "reader/report/command/options.h"

#include "reader/report/folded.h"
#include "reader/report/html/html.h"
#include "reader/report/json.h"
#include "reader/report/lines.h"
#include "reader/report/massif.h"
#include "reader/report/pprof.h"
#include "reader/report/svg.h"
#include "reader/report/text/text.h"
#include "share/util/getopt_error.h"
#include "share/util/text.h"

#include <limits.h>
#include <sys/stat.h>

static const char help[] =
    "Usage: memreport [OPTION...] (TRACE | FOLDER)...\n"
    "\n"
    "Shows what is growing, and which lines hold the memory, from traces that memattach has written\n"
    "or is still writing. Several traces are merged. The folder of a memattach watch is read as one\n"
    "service, with its restarts.\n"
    "\n"
    "What to count\n"
    "      --cost COST           leaked (default), peak, allocations, allocated, temporary or unreachable\n"
    "      --source SOURCE       all (default), heap, mmap, brk, faults, lua, python, postgres, a pool\n"
    "      --from TIME|MARK      only blocks allocated from then on: 90s (after the start), -2h (before\n"
    "                            the end), 03:00, '2026-12-29 03:00', 'Dec 29 03:00:01', yesterday\n"
    "      --to TIME|MARK        as things stood then\n"
    "      --older-than TIME     only blocks allocated at least that long before the end\n"
    "      --thread ID|NAME      only this thread's blocks\n"
    "      --focus PATTERN       only stacks with this function, file or module\n"
    "      --ignore PATTERN      no stacks with it\n"
    "      --diff BASE           what has changed since this trace or folder\n"
    "      --suppressions FILE   known leaks, as lines of leak:PATTERN\n"
    "      --no-default-suppressions   also show what libc takes once and keeps\n"
    "      --fail-over SIZE      exit with 1 if the cost is higher: 10M, 1.5 GiB\n"
    "How to show it\n"
    "      --by stack|holder     group by where blocks were allocated, or by what keeps them\n"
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
    {"text", {".txt", ".log", ".text"}, report_text, true},
    {"json", {".json"}, report_json, true},
    {"folded", {".folded", ".collapsed"}, report_folded},
    {"svg", {".svg"}, report_svg},
    {"html", {".html", ".htm"}, report_html, true},
    {"pprof", {".pprof", ".pb.gz", ".pprof.gz"}, report_pprof},
    {"massif", {".massif", "massif.out"}, report_massif},
    {"lines", {".lines"}, report_lines},
};

// The options that take_option parses. Those that only store their value are numbered from OPTION_PLAIN on.
enum option_code {
    OPTION_COST = UCHAR_MAX + 1,
    OPTION_BY,
    OPTION_FROM,
    OPTION_TO,
    OPTION_OLDER_THAN,
    OPTION_SUPPRESSIONS,
    OPTION_BUDGET,
    OPTION_FORMAT,
    OPTION_TOP,
    OPTION_DEBUG_DIR,
    OPTION_SYSROOT,
    OPTION_PLAIN,
};

// A long option has either a code, or one place to store its value in.
struct option_spec {
    const char *name;
    int code;
    bool *flag;
    const char **text;
    word_list *words;
};

// These options can be applied only once all others are known.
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

// Only the traces can tell a mark from a clock time.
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

static bool take_option(struct report_options *options, struct pending *pending, int option, char **arguments,
                        struct error *error)
{
    struct query *query = &options->query;
    switch (option) {
    case OPTION_COST:
        return choose_cost(&options->report.cost, error);
    case OPTION_BY:
        query->by_holder = query->filters_paths = strcasecmp(optarg, "holder") == 0;
        return query->by_holder || strcasecmp(optarg, "stack") == 0 ||
               fail(error, "--by takes stack or holder, not '%s'", optarg);
    case OPTION_FROM:
        return take_moment(&query->from_us, &query->from_mark);
    case OPTION_TO:
        pending->has_end = true;
        return take_moment(&query->to_us, &query->to_mark);
    case OPTION_OLDER_THAN:
        return parse_duration(optarg, &query->older_than_us) ||
               fail(error, "'%s' is not a time; write it as 90, 90s, 2m or 1h30m", optarg);
    case OPTION_SUPPRESSIONS:
        return suppressions_read(&options->suppressions, optarg, error);
    case OPTION_DEBUG_DIR:
        return is_folder(error) && take_word(&options->symbol_places.debug_folders, error);
    case OPTION_SYSROOT:
        options->symbol_places.sysroot = optarg;
        return is_folder(error);
    case OPTION_FORMAT:
        return choose_format(&options->format, error);
    case 'o':
        options->output = text_equal(optarg, "-") ? NULL : optarg;
        return true;
    case OPTION_TOP:
        return (parse_count(optarg, UINT64_MAX, &options->report.top) && options->report.top) ||
               fail(error, "--top takes a number from 1 up, not '%s'", optarg);
    case OPTION_BUDGET:
        return (parse_size(optarg, 1024, &query->budget) && query->budget) ||
               fail(error, "--budget takes a size above 0, such as 500M, not '%s'", optarg);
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

static bool take_options(struct report_options *options, struct pending *pending, int count, char **arguments,
                         struct error *error)
{
    struct query *query = &options->query;
    struct report *report = &options->report;
    const struct option_spec specs[] = {
        {"cost", OPTION_COST},
        {"by", OPTION_BY},
        {"source", .text = &query->source},
        {"interpreter-frames", .flag = &query->keeps_interpreter_frames},
        {"follow", .flag = &options->follow},
        {"from", OPTION_FROM},
        {"to", OPTION_TO},
        {"older-than", OPTION_OLDER_THAN},
        {"thread", .words = &query->threads},
        {"focus", .words = &query->focus},
        {"ignore", .words = &query->ignore},
        {"diff", .text = &pending->base},
        {"suppressions", OPTION_SUPPRESSIONS},
        {"no-default-suppressions", .flag = &pending->without_defaults},
        {"fail-over", .text = &pending->limit},
        {"budget", OPTION_BUDGET},
        {"exact", .flag = &query->reads_every_chunk},
        {"format", OPTION_FORMAT},
        {"output", 'o'},
        {"top", OPTION_TOP},
        {"tree", .flag = &report->tree},
        {"reverse", .flag = &report->reverse},
        {"inverted", .flag = &report->inverted},
        {"leak-only", .flag = &report->leak_only},
        {"debug-dir", OPTION_DEBUG_DIR},
        {"sysroot", OPTION_SYSROOT},
        {"help", 'h'},
        {"version", 'V'},
    };
    struct option long_options[LENGTH(specs) + 1] = {0};
    for (int i = 0; i < (int)LENGTH(specs); i++) {
        bool has_value = !specs[i].flag && specs[i].code != 'h' && specs[i].code != 'V';
        long_options[i] =
            (struct option){specs[i].name, has_value, NULL, specs[i].code ? specs[i].code : OPTION_PLAIN + i};
    }
    for (int option; (option = getopt_long(count, arguments, ":o:hV", long_options, NULL)) != -1;) {
        const struct option_spec *spec = option >= OPTION_PLAIN ? &specs[option - OPTION_PLAIN] : NULL;
        if (spec && spec->flag)
            *spec->flag = true;
        else if (spec && spec->text)
            *spec->text = optarg;
        else if (spec ? !take_word(spec->words, error)
                      : !take_option(options, pending, option, arguments, error))
            return false;
    }
    options->has_limit = pending->limit != NULL;
    return true;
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
    if (options->query.by_holder && options->follow)
        return fail(
            error,
            "--follow cannot show holders, which are found when recording ends; leave one of them out");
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
}

bool report_options_init(struct report_options *options, int count, char **arguments, struct error *error)
{
    struct pending pending = {0};
    *options =
        (struct report_options){.report = {NULL, &options->query, &options->suppressions, COST_LEAKED}};
    if (!take_options(options, &pending, count, arguments, error))
        return false;
    if (optind == count)
        return fail(error, "give a trace or a watch's folder, as in: memreport memattach.nginx.4312.zst");
    while (optind < count)
        vector_push(&options->query.files, (struct trace_file){arguments[optind++], -1});
    if (pending.base)
        vector_push(&options->query.files, (struct trace_file){pending.base, -1, true});
    vector_for_each(rule, &options->suppressions.list)
        vector_push(&options->query.suppressed, rule->pattern);
    if (!pending.without_defaults)
        suppressions_add_defaults(&options->suppressions);
    if (!options->format && !guess_format(options, error))
        return false;
    suit_query_to_format(options);
    return check_combination(options, &pending, error);
}
