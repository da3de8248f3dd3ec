#include "attach/options.h"

#include "share/util/getopt_error.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <limits.h>
#include <stdio.h>

static const char help[] =
    "Usage: memattach -p PID[,PID...] [OPTION...]\n"
    "       memattach run [OPTION...] [--] PROGRAM [ARGUMENT...]\n"
    "\n"
    "Records a program's allocations into a trace, which memreport reads, also while it grows.\n"
    "With -p, Ctrl-C detaches and leaves the program running.\n"
    "\n"
    "  -p, --pid PID         attach to a running process; may be a list, and repeated\n"
    "  -o, --output FILE     the trace; %e is the program and %p the pid\n"
    "                        (default memattach.%e.%p.zst); an old one moves to FILE.old\n"
    "  -d, --duration TIME   stop recording after this long: 30, 30s, 5m, 2h\n"
    "  -f, --follow-forks    record children too, each in a trace of its own\n"
    "      --free-stacks     record the stack of each free too, for memreport --format=lines\n"
    "      --force           attach although a seccomp filter could not be checked\n"
    "  -h, --help            show this text\n"
    "  -V, --version         show the version\n"
    "\n"
    "Example: memattach -p \"$(pidof nginx)\" -d 1m\n"
    "See memattach(1).\n";

enum { OPTION_FORCE = UCHAR_MAX + 1, OPTION_FREE_STACKS };

static const struct option long_options[] = {
    {"pid", required_argument, NULL, 'p'},
    {"output", required_argument, NULL, 'o'},
    {"duration", required_argument, NULL, 'd'},
    {"follow-forks", no_argument, NULL, 'f'},
    {"free-stacks", no_argument, NULL, OPTION_FREE_STACKS},
    {"force", no_argument, NULL, OPTION_FORCE},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
    {0},
};

// Commas, or the spaces and newlines of pidof and pgrep.
static bool add_pids(struct options *options, const char *list, struct error *error)
{
    AUTO_FREE char *copy = must_strdup(list);
    char *rest, *word = strtok_r(copy, ", \t\n", &rest);
    if (!word)
        return fail(error, "-p was given no process id; is the program running?");
    for (; word; word = strtok_r(NULL, ", \t\n", &rest)) {
        uint64_t pid;
        if (!parse_count(word, INT_MAX, &pid) || pid == 0)
            return fail(error, "'%s' is not a process id; look one up with ps or pidof", word);
        bool repeated = false;
        vector_for_each(earlier, &options->pids)
            repeated |= *earlier == (pid_t)pid;
        if (!repeated)
            vector_push(&options->pids, (pid_t)pid);
    }
    return true;
}

static bool take_option(struct options *options, int option, char **arguments, struct error *error)
{
    switch (option) {
    case 'p':
        return add_pids(options, optarg, error);
    case 'o':
        options->output = optarg;
        return *optarg || fail(error, "-o needs a file name");
    case 'd':
        return (parse_duration(optarg, &options->duration_us) && options->duration_us) ||
               fail(error, "'%s' is not a duration; write it as 30, 30s, 5m or 2h", optarg);
    case 'f':
        options->follow_forks = true;
        return true;
    case OPTION_FREE_STACKS:
        options->free_stacks = true;
        return true;
    case OPTION_FORCE:
        options->force = true;
        return true;
    case 'h':
        fputs(help, stdout);
        exit(0);
    case 'V':
        puts("memattach " PACKAGE_VERSION);
        exit(0);
    default:
        return getopt_error(option, arguments, error);
    }
}

// Stops at the first word that is no option, so that the program's own options stay its own.
static bool take_options(struct options *options, int count, char **arguments, struct error *error)
{
    for (int option; (option = getopt_long(count, arguments, "+:p:o:d:fhV", long_options, NULL)) != -1;) {
        if (!take_option(options, option, arguments, error))
            return false;
    }
    return true;
}

bool options_init(struct options *options, int count, char **arguments, struct error *error)
{
    *options = (struct options){.output = "memattach.%e.%p.zst"};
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
    // The further words of an unquoted -p $(pidof NAME).
    while (optind < count) {
        if (!add_pids(options, arguments[optind++], error) || !take_options(options, count, arguments, error))
            return false;
    }
    return options->pids.count ||
           fail(error, "give -p PID to attach, or run PROGRAM to start one; see memattach --help");
}

void options_deinit(struct options *options)
{
    vector_deinit(&options->pids);
}
