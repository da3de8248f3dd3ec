#include "reader/trace/snapshot_format.h"

#include <inttypes.h>
#include <stdio.h>

void group_frames_init(struct group_frames *frames, enum reachability reachability, const char *type,
                       uint64_t size)
{
    static const char *const names[] = {
        [REACH_UNDECIDED] = "undecided", [REACH_ANCHORED] = "anchored", [REACH_STACK_ONLY] = "stack only"};
    *frames =
        (struct group_frames){1, {reachability_is_lost(reachability) ? "unreachable" : names[reachability]}};
    if (reachability == REACH_UNREFERENCED)
        frames->names[frames->count++] = "unreferenced";
    frames->names[frames->count++] = *type ? type : GROUP_UNTYPED;
    snprintf(frames->size, sizeof frames->size, "%" PRIu64 " bytes", size);
    frames->names[frames->count++] = frames->size;
}
