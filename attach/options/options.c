#include "attach/options/options.h"

#include "share/util/getopt_error.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <limits.h>
#include <stdio.h>

static const char help[] =
    "Usage: memattach -p PID[,PID...] [OPTION...]\n"
    "       memattach run [OPTION...] [--] PROGRAM [ARGUMENT...]\n"
    "       memattach snapshot [OPTION...] (-p PID | CORE)\n"
    "       memattach watch (-p PID | --name NAME | --unit UNIT | --cgroup PATH) -o FOLDER [OPTION...]\n"
    "\n"
    "Records a program's allocations into a trace, which memreport reads, also while it grows.\n"
    "With -p, Ctrl-C detaches and leaves the program running.\n"
    "snapshot and watch have their own --help.\n"
    "\n"
    "  -p, --pid PID         attach to a running process; may be a list, and repeated\n"
    "  -o, --output FILE     the trace; %e is the program and %p the pid\n"
    "                        (default memattach.%e.%p.zst); an old one moves to FILE.old\n"
    "  -d, --duration TIME   stop recording after this long: 30, 30s, 5m, 2h\n"
    "  -f, --follow-forks    record children too, each in a trace of its own\n"
    "      --track LIST      of heap, mmap, brk and faults (default heap,mmap,brk)\n"
    "      --sample[=BYTES]  record one sample for each BYTES allocated, on average (default 512K)\n"
    "      --runtime LIST    auto (default), none, or of lua, ruby, python and postgres\n"
    "      --pool SPEC       record a pool: nginx, apr, @FILE or 'NAME: alloc=F(pool,size) ...'\n"
    "      --holders         when recording ends, find the variables that hold each block\n"
    "      --find-leaks      also mark the blocks that nothing points to; with =paused,\n"
    "                        either option works without a copy of the program\n"
    "      --live            show the live view while recording\n"
    "      --no-jit          turn a runtime's JIT off while recording, for exact lines\n"
    "      --free-stacks     record the stack of each free too, for memreport --format=lines\n"
    "      --force           attach although a seccomp filter could not be checked\n"
    "  -h, --help            show this text\n"
    "  -V, --version         show the version\n"
    "\n"
    "Example: memattach -p \"$(pidof nginx)\" -d 1m\n"
    "See memattach(1).\n";

enum {
    OPTION_TRACK = UCHAR_MAX + 1,
    OPTION_SAMPLE,
    OPTION_RUNTIME,
    OPTION_POOL,
    OPTION_HOLDERS,
    OPTION_FIND_LEAKS
};
enum { ALL_RUNTIMES = (1 << RUNTIME_KINDS) - 1, USUAL_INTERVAL = 512 << 10 };

bool options_parse_pid(const char *word, pid_t *pid, struct error *error)
{
    uint64_t number = 0;
    bool is_valid = parse_count(word, INT_MAX, &number) && number;
    *pid = (pid_t)number;
    return is_valid || fail(error, "'%s' is not a process id; look one up with ps or pidof", word);
}

bool options_take_common(int option, char **arguments, const char *help_text, const char **output,
                         struct error *error)
{
    if (option == 'h' || option == 'V') {
        fputs(option == 'h' ? help_text : "memattach " PACKAGE_VERSION "\n", stdout);
        exit(0);
    }
    if (option != 'o')
        return getopt_error(option, arguments, error);
    *output = optarg;
    return *optarg || fail(error, "-o needs a file name");
}

// The pids may be separated by commas, or by the spaces and newlines that pidof and pgrep print.
static bool add_pids(struct options *options, const char *list, struct error *error)
{
    AUTO_FREE char *copy = must_strdup(list);
    char *rest, *word = strtok_r(copy, ", \t\n", &rest);
    if (!word)
        return fail(error, "-p was given no process id; is the program running?");
    for (; word; word = strtok_r(NULL, ", \t\n", &rest)) {
        pid_t pid;
        if (!options_parse_pid(word, &pid, error))
            return false;
        bool repeated = false;
        vector_for_each(earlier, &options->pids)
            repeated |= *earlier == pid;
        if (!repeated)
            vector_push(&options->pids, pid);
    }
    return true;
}

// Sets a bit for each of the names in the list. Returns false if the list is empty or has an unknown name.
static bool parse_names(const char *list, const char *const *names, size_t count, uint32_t *bits)
{
    AUTO_FREE char *copy = must_strdup(list);
    char *rest;
    *bits = 0;
    for (char *word = strtok_r(copy, ", ", &rest); word; word = strtok_r(NULL, ", ", &rest)) {
        size_t index = 0;
        while (index < count && strcasecmp(word, names[index]) != 0)
            index++;
        if (index == count)
            return false;
        *bits |= 1U << index;
    }
    return *bits != 0;
}

static bool choose_interval(struct options *options, struct error *error)
{
    enum { LONGEST = 1 << 30 };
    options->sample_interval = USUAL_INTERVAL;
    return !optarg ||
           (parse_size(optarg, 1024, &options->sample_interval) && options->sample_interval &&
            options->sample_interval <= LONGEST) ||
           fail(error, "--sample takes a size from 1 to 1G, as in --sample=64K, not '%s'", optarg);
}

static bool choose_runtimes(struct options *options, struct error *error)
{
    options->names_runtimes = true;
    options->runtimes = strcasecmp(optarg, "auto") == 0 ? ALL_RUNTIMES : 0;
    return options->runtimes || strcasecmp(optarg, "none") == 0 ||
           parse_names(optarg, (const char *[]){RUNTIME_NAMES}, RUNTIME_KINDS, &options->runtimes) ||
           fail(error, "--runtime takes auto, none, or a list of lua, ruby, python and postgres, not '%s'",
                optarg);
}

static bool take_option(struct options *options, int option, char **arguments, struct error *error)
{
    switch (option) {
    case 'p':
        return add_pids(options, optarg, error);
    case 'd':
        return (parse_duration(optarg, &options->duration_us) && options->duration_us) ||
               fail(error, "'%s' is not a duration; write it as 30, 30s, 5m or 2h", optarg);
    case 'f':
        options->follow_forks = true;
        return true;
    case OPTION_TRACK:
        return parse_names(optarg, (const char *[]){SOURCE_NAMES}, TRACKABLE_SOURCES, &options->track) ||
               fail(error, "--track takes a list of heap, mmap, brk and faults, not '%s'", optarg);
    case OPTION_SAMPLE:
        return choose_interval(options, error);
    case OPTION_RUNTIME:
        return choose_runtimes(options, error);
    case OPTION_POOL:
        return pool_specs_add(&options->pools, optarg, error);
    case OPTION_HOLDERS:
    case OPTION_FIND_LEAKS:
        options->holders = true;
        options->find_leaks |= option == OPTION_FIND_LEAKS;
        options->scan_paused |= optarg != NULL;
        return !optarg || text_equal(optarg, "paused") ||
               fail(error, "%s takes no value but 'paused'",
                    option == OPTION_HOLDERS ? "--holders" : "--find-leaks");
    default:
        if (option >= OPTION_NAME)
            return watch_options_take(&options->watch, option, optarg, error);
        // getopt_long gives 0 for a flag that it has set itself.
        return !option || options_take_common(option, arguments, options->is_watch ? watch_help : help,
                                              &options->output, error);
    }
}

// Stops at the first word that is not an option, so that the program's own options are left to it.
static bool take_options(struct options *options, int count, char **arguments, struct error *error)
{
    enum { WATCH_OPTIONS = 7 };
    struct option long_options[] = {
        {"pid", required_argument, NULL, 'p'},
        {"output", required_argument, NULL, 'o'},
        {"duration", required_argument, NULL, 'd'},
        {"follow-forks", no_argument, NULL, 'f'},
        {"free-stacks", no_argument, &options->free_stacks, true},
        {"track", required_argument, NULL, OPTION_TRACK},
        {"sample", optional_argument, NULL, OPTION_SAMPLE},
        {"runtime", required_argument, NULL, OPTION_RUNTIME},
        {"pool", required_argument, NULL, OPTION_POOL},
        {"holders", optional_argument, NULL, OPTION_HOLDERS},
        {"find-leaks", optional_argument, NULL, OPTION_FIND_LEAKS},
        {"live", no_argument, &options->live, true},
        {"no-jit", no_argument, &options->no_jit, true},
        {"force", no_argument, &options->force, true},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {"name", required_argument, NULL, OPTION_NAME},
        {"unit", required_argument, NULL, OPTION_UNIT},
        {"cgroup", required_argument, NULL, OPTION_CGROUP},
        {"keep", required_argument, NULL, OPTION_KEEP},
        {"listen", required_argument, NULL, OPTION_LISTEN},
        {"snapshot-at", required_argument, NULL, OPTION_SNAPSHOT_AT},
        {"exact", no_argument, &options->watch.exact, true},
        {0},
    };
    if (!options->is_watch)
        long_options[LENGTH(long_options) - 1 - WATCH_OPTIONS] = (struct option){0};
    for (int option; (option = getopt_long(count, arguments, "+:p:o:d:fhV", long_options, NULL)) != -1;) {
        if (!take_option(options, option, arguments, error))
            return false;
    }
    return true;
}

// An unquoted -p $(pidof NAME) leaves further pids as separate words.
static bool take_further_pids(struct options *options, int count, char **arguments, struct error *error)
{
    while (optind < count) {
        if (!add_pids(options, arguments[optind++], error) || !take_options(options, count, arguments, error))
            return false;
    }
    return true;
}

static bool take_watch_arguments(struct options *options, int count, char **arguments, struct error *error)
{
    static const char selectors[] = "-p PID, --name NAME, --unit UNIT or --cgroup PATH";
    options->is_watch = true;
    options->output = NULL;
    watch_options_init(&options->watch);
    if (!take_options(options, count, arguments, error))
        return false;
    if (optind < count && !options->pids.count)
        return fail(error, "what is '%s'? Say what to watch with %s", arguments[optind], selectors);
    if (!take_further_pids(options, count, arguments, error))
        return false;
    if (!options->pids.count && !watch_options_selector_count(&options->watch))
        return fail(error, "say what to watch with %s; see memattach watch --help", selectors);
    if (!options->output)
        return fail(error, "watch needs a folder for its traces; give one with -o FOLDER");
    if (options->live)
        return fail(error, "watch has no live view; use --listen, or memreport FOLDER at any time");
    if (options->watch.exact && options->sample_interval)
        return fail(error, "--exact records every allocation and --sample does not; use one of them");
    if (options->find_leaks && !options->watch.exact)
        return fail(error, "--find-leaks needs every block; add --exact, or use --holders");
    if (!options->watch.exact && !options->sample_interval)
        options->sample_interval = USUAL_INTERVAL;
    return true;
}

static bool take_arguments(struct options *options, int count, char **arguments, struct error *error)
{
    if (!take_options(options, count, arguments, error))
        return false;
    if (optind < count && text_equal(arguments[optind], "run")) {
        optind++;
        if (!take_options(options, count, arguments, error))
            return false;
        options->command = arguments + optind;
        if (options->pids.count)
            return fail(error, "run starts a program and -p attaches to one; use one of them");
        return optind < count ||
               fail(error, "run needs a program, as in: memattach run ./server --its-option");
    }
    if (optind < count && !options->pids.count)
        return fail(
            error,
            "what is '%s'? Attach with memattach -p PID, or start a program with memattach run PROGRAM",
            arguments[optind]);
    if (!take_further_pids(options, count, arguments, error))
        return false;
    return options->pids.count ||
           fail(error, "give -p PID to attach, or run PROGRAM to start one; see memattach --help");
}

bool options_init(struct options *options, int count, char **arguments, struct error *error)
{
    *options =
        (struct options){.output = "memattach.%e.%p.zst", .track = TRACK_HEAP | TRACK_MMAP | TRACK_BRK};
    if (count > 1 && text_equal(arguments[1], "watch")
            ? !take_watch_arguments(options, count - 1, arguments + 1, error)
            : !take_arguments(options, count, arguments, error))
        return false;
    // A user who leaves out the heap wants a very cheap recording, so runtimes are then off by default.
    if (!options->names_runtimes && options->track & TRACK_HEAP)
        options->runtimes = ALL_RUNTIMES;
    if (options->is_watch)
        options->follow_forks = options_need_library(options);
    if (options->follow_forks && !options_need_library(options))
        return fail(error, "-f follows children through the tracking library; add mmap or heap to --track, "
                           "or give each child with -p");
    if (options->find_leaks && options->sample_interval)
        return fail(
            error,
            "--find-leaks needs every block; leave out --sample, or use --holders or memattach snapshot");
    return !options->holders || options->track & TRACK_HEAP ||
           fail(error, "%s looks among the heap's blocks; add heap to --track",
                options->find_leaks ? "--find-leaks" : "--holders");
}
