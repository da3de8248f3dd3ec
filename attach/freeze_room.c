#include "attach/freeze_room.h"

#include "share/util/files.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <fcntl.h>

static const struct controller {
    const char *list; // as /proc/PID/cgroup names it
    const char *mount, *limit, *usage, *reclaimable;
} controllers[] = {
    {"::", "/sys/fs/cgroup", "memory.max", "memory.current", "\ninactive_file "},
    {"::", "/sys/fs/cgroup", "memory.high", "memory.current", "\ninactive_file "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
     "\ntotal_inactive_file "},
};

// The number that follows `label`, or `otherwise`.
static uint64_t number_in(const char *folder, const char *file, const char *label, uint64_t otherwise)
{
    AUTO_FREE char *path = must_asprintf("%s/%s", folder, file);
    AUTO_FREE char *text = read_file_at(AT_FDCWD, path, NULL);
    char *found = text ? strstr(text, label) : NULL, *end = NULL;
    uint64_t number = found ? strtoull(found + strlen(label), &end, 10) : 0;
    return found && end != found + strlen(label) ? number : otherwise;
}

// Any group above the program's may have a limit too.
static uint64_t room_in_groups(const char *groups, const struct controller *controller)
{
    const char *line = strstr(groups, controller->list);
    uint64_t room = UINT64_MAX;
    if (!line)
        return room;
    line += strlen(controller->list);
    AUTO_FREE char *folder = must_asprintf("%s%.*s", controller->mount, (int)strcspn(line, "\n"), line);
    for (; strlen(folder) >= strlen(controller->mount); *strrchr(folder, '/') = '\0') {
        uint64_t limit = number_in(folder, controller->limit, "", UINT64_MAX);
        uint64_t used = number_in(folder, controller->usage, "", 0);
        used -= MINIMUM(number_in(folder, "memory.stat", controller->reclaimable, 0), used);
        room = MINIMUM(room, limit - MINIMUM(used, limit));
    }
    return room;
}

bool freeze_has_room(const struct target *target, struct error *error)
{
    enum { KIB = 1024 };
    AUTO_FREE char *status = proc_read(target_view(target), "status", NULL);
    AUTO_FREE char *groups = proc_read(target_view(target), "cgroup", NULL);
    uint64_t needed = proc_status_bytes(status, "RssAnon") + proc_status_bytes(status, "VmPTE");
    uint64_t room = number_in("/proc", "meminfo", "\nMemAvailable:", UINT64_MAX / KIB) * KIB;
    const char *whose = "the machine";
    for (size_t i = 0; i < LENGTH(controllers) && groups; i++) {
        uint64_t left = room_in_groups(groups, &controllers[i]);
        whose = left < room ? "its cgroup" : whose;
        room = MINIMUM(room, left);
    }
    return needed <= room ||
           fail(error, "memory is too tight for a copy, which may take %s while %s has %s left",
                human_bytes(needed).text, whose, human_bytes(room).text);
}
