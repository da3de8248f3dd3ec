#include "attach/watch/snapshot_at.h"

#include "attach/base/console.h"
#include "share/linux/memory_limits.h"
#include "share/protocol/folder_files.h"
#include "share/util/hash.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <errno.h>
#include <signal.h>
#include <sys/wait.h>

// A check of many processes costs as little of a processor as that of a few.
enum { CHECK_EVERY_US = 100000, EACH_ADDS_US = 10000 };

// A service's processes mostly share a cgroup, which is then read once.
struct last_cgroup {
    char *name;
    struct cgroup_usage usage;
    bool has_limit;
};

static void read_cgroup(struct last_cgroup *last, pid_t pid)
{
    AUTO_FREE char *name = proc_read(pid, "cgroup", NULL);
    if (name && last->name && text_equal(name, last->name))
        return;
    free(last->name);
    last->name = name ? must_strdup(name) : NULL;
    last->has_limit = cgroup_usage_of(pid, &last->usage);
}

static uint64_t size_of(const struct target *target)
{
    AUTO_FREE char *status = proc_read(target_view(target), "status", NULL);
    return proc_status_bytes(status, "RssAnon") + proc_status_bytes(status, "RssShmem") +
           proc_status_bytes(status, "VmSwap");
}

// After an exec, a process has a new heap and a new session.
static uint64_t key_of(const struct recording *recording)
{
    return hash_pair(recording->number, recording->session_id);
}

static bool has_passed(struct snapshot_at *at, const struct target *target, struct last_cgroup *cgroup)
{
    if (at->bytes)
        return size_of(target) >= at->bytes;
    read_cgroup(cgroup, target->pid);
    if (!cgroup->has_limit && !at->said_no_limit && target_is_alive(target)) {
        at->said_no_limit = true;
        console_say(
            "%d (%s) has no memory limit, so --snapshot-at %g%% takes no snapshot of it; set one, such as "
            "MemoryMax=, or give a size",
            target->pid, target->name, at->percent);
    }
    return cgroup->has_limit && (double)cgroup->usage.used * 100 >= (double)cgroup->usage.limit * at->percent;
}

static void announce(const struct snapshot_at *at, const struct target *target)
{
    struct cgroup_usage usage;
    AUTO_FREE char *cause = !at->bytes && cgroup_usage_of(target->pid, &usage)
                                ? must_asprintf("whose cgroup uses %s of %s", human_bytes(usage.used).text,
                                                human_bytes(usage.limit).text)
                                : must_asprintf("which uses %s", human_bytes(size_of(target)).text);
    console_say("taking a snapshot of %d (%s), %s", target->pid, target->name, cause);
}

static void start_snapshot(struct snapshot_at *at, const struct target *target)
{
    _Static_assert(READER_CONTROL_FD == 3, "a helper's first descriptor is named below");
    struct error error;
    struct folder_name name;
    AUTO_FREE char *pid = must_asprintf("--pid=%d", target->pid);
    AUTO_CLOSE int file = folder_create_file(at->folder, FOLDER_SNAPSHOT, target->pid, &name);
    if (file < 0) {
        console_say("cannot write a snapshot of %d (%s): %s", target->pid, target->name, strerror(errno));
        return;
    }
    announce(at, target);
    struct helper_command command = {
        "/proc/self/exe",
        {"memattach", "snapshot", "--approximate", pid, "--output=/dev/fd/3", at->force ? "--force" : NULL},
        &file,
        1};
    pid_t child = helper_spawn(&command, &error);
    if (child)
        ending_init(&at->child, child);
    else
        console_say("%s", error.text);
}

// `options` are those of waitpid.
static bool await_snapshot(struct snapshot_at *at, int options)
{
    if (!ending_was_reaped(&at->child) && waitpid(at->child.pid, NULL, options) == 0)
        return false;
    ending_deinit(&at->child);
    at->child.pid = 0;
    return true;
}

void snapshot_at_tick(struct snapshot_at *at, struct recording *const *recordings, size_t count)
{
    if ((!at->bytes && at->percent <= 0) || monotonic_us() < at->next_check_us)
        return;
    at->next_check_us = monotonic_us() + CHECK_EVERY_US + count * EACH_ADDS_US;
    if (at->child.pid && !await_snapshot(at, WNOHANG))
        return;
    struct last_cgroup cgroup = {0};
    const struct recording *largest = NULL;
    uint64_t largest_size = 0;
    for (size_t i = 0; i < count; i++) {
        const struct recording *recording = recordings[i];
        if (recording->state != RECORDING_ACTIVE || id_map_find(&at->taken, key_of(recording)) != ID_NONE ||
            !has_passed(at, &recording->target, &cgroup))
            continue;
        uint64_t size = size_of(&recording->target);
        largest = size > largest_size ? recording : largest;
        largest_size = MAXIMUM(size, largest_size);
    }
    free(cgroup.name);
    if (largest && id_map_add(&at->taken, key_of(largest)))
        start_snapshot(at, &largest->target);
}

void snapshot_at_deinit(struct snapshot_at *at)
{
    if (at->child.pid && !ending_was_reaped(&at->child))
        kill(at->child.pid, SIGINT);
    if (at->child.pid)
        await_snapshot(at, 0);
    id_map_deinit(&at->taken);
}
