#include "attach/options/watch_options.h"

#include "share/protocol/folder_files.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <stdio.h>

const char watch_help[] =
    "Usage: memattach watch (-p PID | --name NAME | --unit UNIT | --cgroup PATH)... -o FOLDER [OPTION...]\n"
    "\n"
    "Keeps a service recorded, through restarts and new workers, in a folder of bounded size.\n"
    "It waits for a service that is not up yet. SIGTERM or Ctrl-C detaches.\n"
    "\n"
    "  -p, --pid PID             this process and its descendants\n"
    "      --name NAME           the processes that pgrep -x NAME would list\n"
    "      --unit UNIT           the processes of a systemd unit\n"
    "      --cgroup PATH         the processes in a cgroup, and in those below it\n"
    "  -o, --output FOLDER       where the traces go; a later watch carries on there\n"
    "      --keep SIZE           the folder's bound (default 1G); old time gets coarser\n"
    "      --exact               record every allocation, instead of samples\n"
    "      --listen [HOST:]PORT  serve the page, /metrics and /debug/pprof/heap (default host 127.0.0.1)\n"
    "      --snapshot-at SIZE    take one snapshot of each process that passes a size,\n"
    "                            or with PERCENT% that share of its cgroup's limit\n"
    "  -d, --duration TIME       stop after this long: 30, 30s, 5m, 2h\n"
    "  -h, --help                show this text\n"
    "\n"
    "As in memattach --help: --sample, --track, --runtime, --pool, --holders, --find-leaks,\n"
    "--no-jit, --free-stacks and --force.\n"
    "\n"
    "Example: memattach watch --unit shop -o traces; memreport traces --from -2h\n"
    "See memattach-watch(1).\n";

void watch_options_init(struct watch_options *options)
{
    *options = (struct watch_options){.keep_bytes = 1 << 30};
}

static bool add_selector(word_list *list, const char *option, const char *value, struct error *error)
{
    vector_push(list, value);
    return *value || fail(error, "%s was given an empty value", option);
}

// An IPv6 address stands in brackets.
static bool choose_address(struct watch_options *options, const char *value, struct error *error)
{
    const char *colon = strrchr(value, ':'), *host = value;
    size_t length = colon ? (size_t)(colon - value) : 0;
    bool has_brackets = length > 2 && host[0] == '[' && host[length - 1] == ']';
    uint64_t port;
    if (!parse_count(colon ? colon + 1 : value, UINT16_MAX, &port) || length >= sizeof options->listen_host ||
        (!has_brackets && memchr(host, ':', length)))
        return fail(error, "--listen takes [HOST:]PORT, as in 9464, 0.0.0.0:9464 or [::1]:9464, not '%s'",
                    value);
    options->listen_port = (uint16_t)port;
    if (length)
        snprintf(options->listen_host, sizeof options->listen_host, "%.*s", (int)length - 2 * has_brackets,
                 host + has_brackets);
    else
        stpcpy(options->listen_host, "127.0.0.1");
    return true;
}

static bool choose_threshold(struct watch_options *options, const char *value, struct error *error)
{
    char *end;
    double percent = strtod(value, &end);
    options->snapshot_bytes = 0;
    options->snapshot_percent = text_equal(end, "%") && percent > 0 && percent < 100 ? percent : 0;
    return options->snapshot_percent > 0 ||
           (parse_size(value, 1024, &options->snapshot_bytes) && options->snapshot_bytes) ||
           fail(error,
                "--snapshot-at takes a size, as in 2G, or a percentage below 100, as in 90%%, not '%s'",
                value);
}

bool watch_options_take(struct watch_options *options, int option, const char *value, struct error *error)
{
    switch (option) {
    case OPTION_NAME:
        return add_selector(&options->names, "--name", value, error);
    case OPTION_UNIT:
        return add_selector(&options->units, "--unit", value, error) &&
               (!strchr(value, '/') ||
                fail(error, "--unit takes a name such as shop.service, not '%s'; --cgroup takes a path",
                     value));
    case OPTION_CGROUP:
        return add_selector(&options->cgroups, "--cgroup", value, error);
    case OPTION_KEEP:
        return (parse_size(value, 1024, &options->keep_bytes) && options->keep_bytes >= FOLDER_LEAST_KEEP) ||
               fail(error, "--keep takes a size of at least %s, as in --keep 500M, not '%s'",
                    human_bytes(FOLDER_LEAST_KEEP).text, value);
    case OPTION_LISTEN:
        return choose_address(options, value, error);
    default:
        return choose_threshold(options, value, error);
    }
}
