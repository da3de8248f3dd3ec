#include "attach/watch/watch.h"

#include "attach/base/console.h"
#include "attach/watch/coverage.h"
#include "attach/watch/snapshot_at.h"
#include "attach/watch/watch_helpers.h"
#include "share/util/files.h"
#include "share/util/units.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

struct watch {
    struct processes processes;
    struct supervisor supervisor;
    struct coverage coverage;
    struct watch_helpers helpers;
    struct snapshot_at snapshot_at;
};

static void make_parents(const char *path)
{
    AUTO_FREE char *copy = must_strdup(path);
    for (char *slash = copy; (slash = strchr(slash + 1, '/')) && slash[strspn(slash, "/")];) {
        *slash = '\0';
        mkdir(copy, ACCESSPERMS);
        *slash = '/';
    }
}

// The tracer of a watch that was killed keeps the lock until it has restored the program's threads.
static bool lock_folder(int folder, const char *path, struct error *error)
{
    enum { BRIEFLY_US = 200000, TRACER_TIMEOUT_US = 15000000 };
    if (lock_within(folder, BRIEFLY_US) || errno != EWOULDBLOCK)
        return true;
    pid_t owner = proc_lock_owner(folder);
    bool is_alive = proc_live_thread(owner);
    if (!is_alive && lock_within(folder, TRACER_TIMEOUT_US))
        return true;
    AUTO_FREE char *who = is_alive ? must_asprintf(" (pid %d)", owner) : must_strdup("");
    return fail(error,
                "another memattach watch%s is already using %s; stop that one, or choose another folder", who,
                path);
}

static bool open_folder(struct setup *setup, struct error *error)
{
    const char *path = setup->options.output;
    make_parents(path);
    if ((mkdir(path, S_IRWXU) != 0 && errno != EEXIST) ||
        (setup->folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
        faccessat(setup->folder, ".", W_OK | X_OK, AT_EACCESS) != 0)
        return fail(error, "cannot write traces into %s: %s; choose another folder with -o", path,
                    strerror(errno));
    return lock_folder(setup->folder, path, error);
}

static void note_exit(void *context, pid_t pid, int status)
{
    struct watch *watch = context;
    watch_helpers_note_exit(&watch->helpers, pid, status);
}

static void note_stop(void *context)
{
    struct watch *watch = context;
    snapshot_at_deinit(&watch->snapshot_at);
}

static void run(struct watch *watch, struct setup *setup)
{
    struct supervisor *supervisor = &watch->supervisor;
    struct recording_set *set = &supervisor->set;
    const struct options *options = &setup->options;
    watch->snapshot_at = (struct snapshot_at){options->watch.snapshot_bytes, options->watch.snapshot_percent,
                                              setup->folder, options->force};
    coverage_init(&watch->coverage, supervisor, &watch->processes);
    supervisor->note_exit = note_exit;
    supervisor->note_stop = note_stop;
    supervisor->context = watch;
    console_say("watching %s into %s, which is kept within %s", setup->service, options->output,
                human_bytes(options->watch.keep_bytes).text);
    do {
        watch_helpers_tick(&watch->helpers, &watch->coverage.health);
        supervisor_keep_symbol_worker(supervisor, setup);
        snapshot_at_tick(&watch->snapshot_at, set->recordings.items, set->recordings.count);
        watch->coverage.health.snapshots_total = watch->snapshot_at.taken.count;
        if (watch->helpers.has_failed)
            break;
        if (!coverage_tick(&watch->coverage)) {
            console_say("all the processes that -p selects have ended");
            break;
        }
        set->has_work |= watch->coverage.has_more;
        supervisor_turn(supervisor);
    } while (!supervisor->stopping);
    if (!supervisor->stopping)
        supervisor_stop(supervisor, END_DETACHED);
    supervisor_run(supervisor);
    console_say("stopped watching; next: memreport %s", options->output);
}

int watch_main(struct setup *setup)
{
    static struct watch watch;
    struct error error;
    bool has_run = false;
    allow_many_descriptors();
    if (processes_init(&watch.processes, &setup->options, &error)) {
        // From here on, a signal waits for the main loop.
        if (supervisor_init(&watch.supervisor, setup, &error) && open_folder(setup, &error)) {
            setup->service = watch.processes.selection.text;
            if ((has_run = watch_helpers_init(&watch.helpers, setup, &error)))
                run(&watch, setup);
            watch_helpers_deinit(&watch.helpers);
        }
        supervisor_deinit(&watch.supervisor);
    }
    processes_deinit(&watch.processes);
    if (!has_run)
        say("%s", error.text);
    return has_run && !watch.helpers.has_failed ? 0 : EXIT_OWN_FAILURE;
}
