#include "attach/options/snapshot_options.h"

#include "attach/options/options.h"
#include "share/util/units.h"

#include <getopt.h>
#include <limits.h>
#include <string.h>

static const char help[] =
    "Usage: memattach snapshot [OPTION...] -p PID\n"
    "       memattach snapshot [OPTION...] CORE\n"
    "\n"
    "Examines glibc's whole heap as it is now, and finds the blocks that nothing points to.\n"
    "It also finds the variables that hold the others, and with debug data their members.\n"
    "It needs no recording. memreport shows the result.\n"
    "\n"
    "  -p, --pid PID         a running process, which pauses only for a copy-on-write copy\n"
    "  -o, --output FILE     the trace; %e is the program and %p the pid\n"
    "                        (default memattach.%e.%p.zst); an old one moves to FILE.old\n"
    "      --list GROUP      print the addresses of a group, such as 'unreachable;Widget'\n"
    "      --why BLOCK       print a chain of pointers from a root to an address, or to a\n"
    "                        group's first block; neither writes a trace without -o\n"
    "      --fail-over SIZE  exit 1 if more than this is unreachable\n"
    "      --holders         accepted as for a recording; a snapshot always finds them\n"
    "      --pause           make no copy, and keep the process paused instead\n"
    "      --approximate     if no copy can be had, read the process while it runs\n"
    "      --sysroot DIR     where a core's program and libraries are, for types and variables\n"
    "      --force           make a copy although a seccomp filter could not be checked\n"
    "  -h, --help            show this text\n"
    "  -V, --version         show the version\n"
    "\n"
    "Example: memattach snapshot -p 4312 -o now.zst && memreport now.zst\n"
    "See memattach-snapshot(1).\n";

enum { OPTION_LIST = UCHAR_MAX + 1, OPTION_WHY, OPTION_FAIL_OVER, OPTION_SYSROOT };

static bool take_pid(struct snapshot_options *options, struct error *error)
{
    if (!*optarg)
        return fail(error, "-p was given no process id; is the program running?");
    if (strpbrk(optarg, ", \n") || options->pid)
        return fail(error, "a snapshot is of one process; take one of each, and give memreport them all");
    return options_parse_pid(optarg, &options->pid, error);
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
    case OPTION_LIST:
        return take_group(&options->list, "--list", error);
    case OPTION_WHY:
        return take_group(&options->why, "--why", error);
    case OPTION_FAIL_OVER:
        options->has_limit = true;
        return parse_size(optarg, 1024, &options->limit) ||
               fail(error, "'%s' is not a size; write it as 0, 4096, 64K or 10M", optarg);
    case OPTION_SYSROOT:
        options->sysroot = optarg;
        return true;
    default:
        // getopt_long gives 0 for a flag that it has set itself.
        if (!option || options_take_common(option, arguments, help, &options->output, error))
            return true;
        char *advice = strstr(error->text, "; see ");
        return advice &&
               fail(error, "%.*s; see memattach snapshot --help", (int)(advice - error->text), error->text);
    }
}

bool snapshot_options_init(struct snapshot_options *options, int count, char **arguments, struct error *error)
{
    const struct option long_options[] = {
        {"pid", required_argument, NULL, 'p'},
        {"output", required_argument, NULL, 'o'},
        {"list", required_argument, NULL, OPTION_LIST},
        {"why", required_argument, NULL, OPTION_WHY},
        {"fail-over", required_argument, NULL, OPTION_FAIL_OVER},
        {"holders", no_argument, &(int){0}, true}, // a snapshot always finds them
        {"pause", no_argument, &options->pause, true},
        {"approximate", no_argument, &options->approximate, true},
        {"sysroot", required_argument, NULL, OPTION_SYSROOT},
        {"force", no_argument, &options->force, true},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {0},
    };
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
    if (options->approximate && (options->core || options->pause))
        return fail(error, "a core or a paused process is always read exactly; leave out --approximate");
    if (options->approximate && options->has_limit)
        return fail(error,
                    "--fail-over needs the lost blocks, which --approximate may not find; use --pause");
    return options->core || !options->sysroot ||
           fail(error, "--sysroot is for a core; a running process's files are found without it");
}
