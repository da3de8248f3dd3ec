#include "attach/options/snapshot_options.h"

#include "share/util/getopt_error.h"
#include "share/util/units.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

static const char help[] =
    "Usage: memattach snapshot [OPTION...] -p PID\n"
    "       memattach snapshot [OPTION...] CORE\n"
    "\n"
    "Examines glibc's whole heap as it is now, and finds the blocks that nothing points to.\n"
    "It needs no recording and no debug symbols. memreport shows the result.\n"
    "\n"
    "  -p, --pid PID         a running process, which pauses only for a copy-on-write copy\n"
    "  -o, --output FILE     the trace; %e is the program and %p the pid\n"
    "                        (default memattach.%e.%p.zst); an old one moves to FILE.old\n"
    "      --list GROUP      print the addresses of a group, such as 'unreachable;Widget'\n"
    "      --why BLOCK       print a chain of pointers from a root to an address, or to a\n"
    "                        group's first block; neither writes a trace without -o\n"
    "      --fail-over SIZE  exit 1 if more than this is unreachable\n"
    "      --pause           make no copy, and keep the process paused instead\n"
    "      --sysroot DIR     where a core's program and libraries are, for C++ type names\n"
    "      --force           make a copy although a seccomp filter could not be checked\n"
    "  -h, --help            show this text\n"
    "  -V, --version         show the version\n"
    "\n"
    "Example: memattach snapshot -p 4312 -o now.zst && memreport now.zst\n"
    "See memattach-snapshot(1).\n";

enum {
    OPTION_LIST = UCHAR_MAX + 1,
    OPTION_WHY,
    OPTION_FAIL_OVER,
    OPTION_PAUSE,
    OPTION_SYSROOT,
    OPTION_FORCE
};

static const struct option long_options[] = {
    {"pid", required_argument, NULL, 'p'},
    {"output", required_argument, NULL, 'o'},
    {"list", required_argument, NULL, OPTION_LIST},
    {"why", required_argument, NULL, OPTION_WHY},
    {"fail-over", required_argument, NULL, OPTION_FAIL_OVER},
    {"pause", no_argument, NULL, OPTION_PAUSE},
    {"sysroot", required_argument, NULL, OPTION_SYSROOT},
    {"force", no_argument, NULL, OPTION_FORCE},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
    {0},
};

static bool take_pid(struct snapshot_options *options, struct error *error)
{
    uint64_t pid = 0;
    if (!*optarg)
        return fail(error, "-p was given no process id; is the program running?");
    if (strpbrk(optarg, ", \n") || options->pid)
        return fail(error, "a snapshot is of one process; take one of each, and give memreport them all");
    bool is_valid = parse_count(optarg, INT_MAX, &pid) && pid;
    options->pid = (pid_t)pid;
    return is_valid || fail(error, "'%s' is not a process id; look one up with ps or pidof", optarg);
}

static bool take_group(const char **group, const char *option, struct error *error)
{
    *group = optarg;
    return (*optarg && strlen(optarg) < sizeof((struct snapshot_request){0}.list)) ||
           fail(error, "%s needs a group of up to 1,023 bytes, such as 'unreachable;48 bytes'", option);
}

static bool take_option(struct snapshot_options *options, int option, char **arguments, struct error *error)
{
    switch (option) {
    case 'p':
        return take_pid(options, error);
    case 'o':
        options->output = optarg;
        return *optarg || fail(error, "-o needs a file name");
    case OPTION_LIST:
        return take_group(&options->list, "--list", error);
    case OPTION_WHY:
        return take_group(&options->why, "--why", error);
    case OPTION_FAIL_OVER:
        options->has_limit = true;
        return parse_size(optarg, 1024, &options->limit) ||
               fail(error, "'%s' is not a size; write it as 0, 4096, 64K or 10M", optarg);
    case OPTION_PAUSE:
        options->pause = true;
        return true;
    case OPTION_SYSROOT:
        options->sysroot = optarg;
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
        getopt_error(option, arguments, error);
        return fail(error, "%.*s; see memattach snapshot --help", (int)strcspn(error->text, ";"),
                    error->text);
    }
}

bool snapshot_options_init(struct snapshot_options *options, int count, char **arguments, struct error *error)
{
    *options = (struct snapshot_options){.list = "", .why = ""};
    for (int option; (option = getopt_long(count, arguments, ":p:o:hV", long_options, NULL)) != -1;) {
        if (!take_option(options, option, arguments, error))
            return false;
    }
    if (!options->output && !*options->list && !*options->why)
        options->output = "memattach.%e.%p.zst";
    options->core = optind < count ? arguments[optind] : NULL;
    if (count - optind + (options->pid != 0) > 1)
        return fail(
            error, "a snapshot is of one process or one core; take one of each, and give memreport them all");
    if (!options->core && !options->pid)
        return fail(error, "give -p PID or a core file; see memattach snapshot --help");
    if (options->core && (options->pause || options->force))
        return fail(error, "--pause and --force are for a running process; leave them out for a core");
    return options->core || !options->sysroot ||
           fail(error, "--sysroot is for a core; a running process's files are found without it");
}
