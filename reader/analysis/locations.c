// Gives a profile's frames their locations, and these their names.
#include "reader/analysis/profile.h"
#include "share/util/hash.h"
#include "share/util/text.h"

#include <inttypes.h>

static uint32_t intern_location(struct profile *profile, struct location location)
{
    for (uint64_t key = hash_bytes(0, &location, sizeof location);; key++) {
        uint32_t id = id_map_intern(&profile->location_ids, key, (uint32_t)profile->locations.count);
        if (id == profile->locations.count)
            vector_push(&profile->locations, location);
        if (memcmp(&profile->locations.items[id], &location, sizeof location) == 0)
            return id;
    }
}

void profile_add_location(struct profile *profile, struct frame *frame, struct location location)
{
    location.module = profile->modules.items[frame->module].path;
    location.kind = frame->kind == FRAME_INTERPRETER ? FRAME_NATIVE : frame->kind;
    if (!location.function && location.kind != FRAME_NATIVE)
        location.function = profile_add_text(profile, "?");
    if (!location.function) {
        const char *module =
            location.module ? path_file_name(profile_text(profile, location.module)) : "[anonymous]";
        AUTO_FREE char *name = must_asprintf("%s+0x%" PRIx64, module, frame->offset);
        location.function = profile_add_text(profile, name);
    }
    location.name = location.function;
    if (location.kind == FRAME_SCRIPT && location.file) {
        AUTO_FREE char *label = must_asprintf("%s (%s:%" PRIu32 ")", profile_text(profile, location.name),
                                              profile_text(profile, location.file), location.line);
        location.function = profile_add_text(profile, label);
    }
    if (frame->first_location + frame->location_count != profile->frame_locations.count)
        *frame = (struct frame){frame->module, (uint32_t)profile->frame_locations.count, 0, frame->kind,
                                frame->offset};
    vector_push(&profile->frame_locations, intern_location(profile, location));
    frame->location_count++;
}

void profile_name_by_address(struct profile *profile, struct frame *frame)
{
    if (!frame->location_count)
        profile_add_location(profile, frame, (struct location){0});
}
