#include "share/linux/memory_limits.h"

#include "share/linux/proc.h"
#include "share/util/files.h"
#include "share/util/hash.h"
#include "share/util/text.h"

#include <fcntl.h>

#define MOUNT "/sys/fs/cgroup"

// Version 1 of cgroups writes "no limit" as a number near 2^63.
#define NO_LIMIT ((uint64_t)1 << 62)

static const struct controller {
    const char *list; // as /proc/PID/cgroup names it
    const char *mount, *limit, *usage;
    // Lines of memory.stat, with the one that is cheapest to reclaim first. There are none for tasks.
    const char *reclaimable[3];
} controllers[] = {
    {"::",
     MOUNT,
     "memory.max",
     "memory.current",
     {"\ninactive_file ", "\nactive_file ", "\nslab_reclaimable "}},
    {"::",
     MOUNT,
     "memory.high",
     "memory.current",
     {"\ninactive_file ", "\nactive_file ", "\nslab_reclaimable "}},
    {":memory:",
     MOUNT "/memory",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"\ntotal_inactive_file ", "\ntotal_active_file "}},
    {"::", MOUNT, "pids.max", "pids.current"},
    {":pids:", MOUNT "/pids", "pids.max", "pids.current"},
};

struct cgroup_limit {
    uint64_t limit, used, inactive, reclaimable;
    uint64_t name; // a hash of its folder, or 0 in another container
};

typedef VECTOR(struct cgroup_limit) cgroup_limit_list;

// Returns the number that follows `label` in the text, or `otherwise`.
static uint64_t number_after(const char *text, const char *label, uint64_t otherwise)
{
    const char *found = text ? strstr(text, label) : NULL;
    char *end = NULL;
    uint64_t number = found ? strtoull(found + strlen(label), &end, 10) : 0;
    return found && end != found + strlen(label) ? number : otherwise;
}

// `root` is the program's, or AT_FDCWD for ours.
static char *read_in(int root, const char *folder, const char *file)
{
    enum { LONGEST = 16 << 10 };
    AUTO_FREE char *path = must_asprintf("%s/%s", folder, file);
    if (root == AT_FDCWD)
        return read_file_at(root, path, NULL);
    AUTO_CLOSE int fd = reopen_regular(locate_in_root(root, path));
    char text[LONGEST];
    ssize_t size = read(fd, text, sizeof text);
    return size > 0 ? must_strndup(text, (size_t)size) : NULL;
}

static uint64_t number_in(int root, const char *folder, const char *file, uint64_t otherwise)
{
    AUTO_FREE char *text = read_in(root, folder, file);
    return number_after(text, "", otherwise);
}

static void add_limit(cgroup_limit_list *limits, int root, const char *folder,
                      const struct controller *controller)
{
    struct cgroup_limit found = {number_in(root, folder, controller->limit, NO_LIMIT)};
    if (found.limit >= NO_LIMIT)
        return;
    found.name = root == AT_FDCWD ? hash_bytes(0, folder, strlen(folder)) : 0;
    found.used = number_in(root, folder, controller->usage, 0);
    AUTO_FREE char *stat = controller->reclaimable[0] ? read_in(root, folder, "memory.stat") : NULL;
    for (size_t i = 0; i < LENGTH(controller->reclaimable) && controller->reclaimable[i]; i++) {
        found.reclaimable +=
            MINIMUM(number_after(stat, controller->reclaimable[i], 0), found.used - found.reclaimable);
        found.inactive = i ? found.inactive : found.reclaimable;
    }
    vector_push(limits, found);
}

// Adds the limits of the process's cgroup and of all its ancestors.
static void add_limits(cgroup_limit_list *limits, pid_t id, const char *groups,
                       const struct controller *controller)
{
    const char *line = strstr(groups, controller->list);
    if (!line)
        return;
    line += strlen(controller->list);
    // From another container, as from a sidecar, its cgroup can only be seen where it has mounted that
    // itself.
    if (text_starts_with(line, "/../") || text_starts_with(line, "/..\n")) {
        AUTO_CLOSE int root = proc_open(id, "root", O_PATH | O_DIRECTORY);
        add_limit(limits, root, controller->mount, controller);
        return;
    }
    AUTO_FREE char *folder = must_asprintf("%s%.*s", controller->mount, (int)strcspn(line, "\n"), line);
    for (; strlen(folder) >= strlen(controller->mount); *strrchr(folder, '/') = '\0')
        add_limit(limits, AT_FDCWD, folder, controller);
}

static void find_limits(pid_t id, cgroup_limit_list *on_memory, cgroup_limit_list *on_tasks)
{
    AUTO_FREE char *groups = proc_read(id, "cgroup", NULL);
    for (size_t i = 0; i < LENGTH(controllers) && groups; i++) {
        cgroup_limit_list *limits = controllers[i].reclaimable[0] ? on_memory : on_tasks;
        if (limits)
            add_limits(limits, id, groups, &controllers[i]);
    }
}

struct memory_limits memory_limits_of(pid_t id)
{
    enum { KIB = 1024, STRICT_OVERCOMMIT = 2 };
    AUTO_FREE char *machine = read_in(AT_FDCWD, "/proc", "meminfo");
    struct memory_limits limits = {number_after(machine, "MemTotal:", UINT64_MAX / KIB) * KIB,
                                   number_after(machine, "\nMemAvailable:", UINT64_MAX / KIB) * KIB,
                                   .commit_room = UINT64_MAX, .task_room = UINT64_MAX};
    if (number_in(AT_FDCWD, "/proc/sys/vm", "overcommit_memory", 0) == STRICT_OVERCOMMIT) {
        uint64_t limit = number_after(machine, "\nCommitLimit:", 0);
        limits.commit_room = (limit - MINIMUM(number_after(machine, "\nCommitted_AS:", 0), limit)) * KIB;
    }
    AUTO_FREE cgroup_limit_list on_memory = {0};
    AUTO_FREE cgroup_limit_list on_tasks = {0};
    find_limits(id, &on_memory, &on_tasks);
    vector_for_each(group, &on_tasks)
        limits.task_room = MINIMUM(limits.task_room, group->limit - MINIMUM(group->used, group->limit));
    vector_for_each(group, &on_memory) {
        uint64_t room = group->limit - MINIMUM(group->used - group->inactive, group->limit);
        limits.room_is_of_cgroup |= room < limits.room;
        limits.room = MINIMUM(limits.room, room);
        limits.total = MINIMUM(limits.total, group->limit);
    }
    return limits;
}

bool cgroup_usage_of(pid_t id, struct cgroup_usage *usage)
{
    AUTO_FREE cgroup_limit_list limits = {0};
    find_limits(id, &limits, NULL);
    *usage = (struct cgroup_usage){0};
    vector_for_each(group, &limits) {
        uint64_t used = group->used - group->reclaimable;
        if ((double)used * (double)usage->limit >= (double)usage->used * (double)group->limit)
            *usage = (struct cgroup_usage){group->limit, used};
    }
    return limits.count > 0;
}

uint64_t cgroup_room_shared_with(pid_t id)
{
    AUTO_FREE cgroup_limit_list its = {0};
    AUTO_FREE cgroup_limit_list ours = {0};
    uint64_t room = UINT64_MAX;
    find_limits(id, &its, NULL);
    find_limits(getpid(), &ours, NULL);
    vector_for_each(group, &its) {
        vector_for_each(our, &ours) {
            if (our->name == group->name)
                room = MINIMUM(room, group->limit - MINIMUM(group->used - group->reclaimable, group->limit));
        }
    }
    return room;
}
