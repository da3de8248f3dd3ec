#include "share/linux/memory_limits.h"

#include "share/linux/proc.h"
#include "share/util/files.h"
#include "share/util/text.h"

#include <fcntl.h>

static const struct controller {
    const char *list; // as /proc/PID/cgroup names it
    const char *mount, *limit, *usage, *reclaimable; // the last is NULL where tasks are counted
} controllers[] = {
    {"::", "/sys/fs/cgroup", "memory.max", "memory.current", "\ninactive_file "},
    {"::", "/sys/fs/cgroup", "memory.high", "memory.current", "\ninactive_file "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
     "\ntotal_inactive_file "},
    {"::", "/sys/fs/cgroup", "pids.max", "pids.current"},
    {":pids:", "/sys/fs/cgroup/pids", "pids.max", "pids.current"},
};

// Returns the number that follows `label` in the file, or `otherwise`.
static uint64_t number_in(const char *folder, const char *file, const char *label, uint64_t otherwise)
{
    AUTO_FREE char *path = must_asprintf("%s/%s", folder, file);
    AUTO_FREE char *text = read_file_at(AT_FDCWD, path, NULL);
    char *found = text ? strstr(text, label) : NULL, *end = NULL;
    uint64_t number = found ? strtoull(found + strlen(label), &end, 10) : 0;
    return found && end != found + strlen(label) ? number : otherwise;
}

// Applies the limits of the process's cgroup and of all its ancestors.
static void apply_groups(struct memory_limits *limits, const char *groups,
                         const struct controller *controller)
{
    const char *line = strstr(groups, controller->list);
    if (!line)
        return;
    line += strlen(controller->list);
    AUTO_FREE char *folder = must_asprintf("%s%.*s", controller->mount, (int)strcspn(line, "\n"), line);
    for (; strlen(folder) >= strlen(controller->mount); *strrchr(folder, '/') = '\0') {
        uint64_t limit = number_in(folder, controller->limit, "", UINT64_MAX);
        uint64_t used = number_in(folder, controller->usage, "", 0);
        if (!controller->reclaimable) {
            limits->task_room = MINIMUM(limits->task_room, limit - MINIMUM(used, limit));
            continue;
        }
        used -= MINIMUM(number_in(folder, "memory.stat", controller->reclaimable, 0), used);
        uint64_t room = limit - MINIMUM(used, limit);
        limits->room_is_of_cgroup |= room < limits->room;
        limits->room = MINIMUM(limits->room, room);
        limits->total = MINIMUM(limits->total, limit);
    }
}

struct memory_limits memory_limits_of(pid_t id)
{
    enum { KIB = 1024, STRICT_OVERCOMMIT = 2 };
    struct memory_limits limits = {number_in("/proc", "meminfo", "MemTotal:", UINT64_MAX / KIB) * KIB,
                                   number_in("/proc", "meminfo", "\nMemAvailable:", UINT64_MAX / KIB) * KIB,
                                   .commit_room = UINT64_MAX, .task_room = UINT64_MAX};
    if (number_in("/proc/sys/vm", "overcommit_memory", "", 0) == STRICT_OVERCOMMIT) {
        uint64_t limit = number_in("/proc", "meminfo", "\nCommitLimit:", 0);
        limits.commit_room =
            (limit - MINIMUM(number_in("/proc", "meminfo", "\nCommitted_AS:", 0), limit)) * KIB;
    }
    AUTO_FREE char *groups = proc_read(id, "cgroup", NULL);
    for (size_t i = 0; i < LENGTH(controllers) && groups; i++)
        apply_groups(&limits, groups, &controllers[i]);
    return limits;
}
