#include "attach/freeze/room.h"

#include "share/util/memory_limits.h"
#include "share/util/units.h"

bool freeze_has_room(const struct target *target, struct error *error)
{
    AUTO_FREE char *status = proc_read(target_view(target), "status", NULL);
    uint64_t needed = proc_status_bytes(status, "RssAnon") + proc_status_bytes(status, "VmPTE");
    struct memory_limits limits = memory_limits_of(target_view(target));
    return needed <= limits.room ||
           fail(error, "memory is too tight for a copy, which may take %s while %s has %s left",
                human_bytes(needed).text, limits.room_is_of_cgroup ? "its cgroup" : "the machine",
                human_bytes(limits.room).text);
}
