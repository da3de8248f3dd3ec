// A trace, summed up: its stacks with their costs, their symbols, and the course of the recording.
#pragma once

#include "reader/analysis/costs.h"
#include "reader/analysis/timeline.h"
#include "reader/trace/file_reader.h"
#include "share/util/string_pool.h"

// A line of source, or an address without symbols. Equal ones share an id. Texts are string ids.
struct location {
    uint32_t function; // never empty: "module+0xOFFSET" where there is no symbol
    uint32_t file, line, module;
};

// A return address. It stands for several locations, outermost first, where calls were inlined.
struct frame {
    uint32_t module;
    uint32_t first_location, location_count; // in `frame_locations`
    uint64_t offset;
};

struct stack {
    uint32_t parent, frame; // a parent's id is lower than its child's
};

// A stack that allocated.
struct allocating_stack {
    uint32_t stack;
    uint32_t peak_number; // while loading: the peak that `costs` last caught up with
    struct costs costs;
};

struct profile {
    struct string_pool strings;
    VECTOR(uint32_t) module_paths;
    VECTOR(struct location) locations;
    VECTOR(uint32_t) frame_locations;
    VECTOR(struct frame) frames;
    VECTOR(struct stack) stacks;
    VECTOR(struct allocating_stack) allocating;

    struct costs totals;
    struct timeline timeline;
    uint64_t duration_us, peak_us, lost_events, older_frees;

    char *command; // of the last image, quoted as for a shell
    uint64_t pid, start_wall_us, image_count;
    bool attached;

    bool has_end;
    uint64_t end_reason, end_detail;
    enum file_state file_state;
    uint64_t sound_bytes; // where the file is not sound
};

// Reads as far as the file is sound. The error does not name the file. deinit must follow either way.
bool profile_init(struct profile *profile, int fd, struct error *error);
void profile_deinit(struct profile *profile);

// False where the trace stops before the recording did, or the recording before it should have.
bool profile_is_complete(const struct profile *profile);

static inline const char *profile_text(const struct profile *profile, uint32_t id)
{
    return string_pool_get(&profile->strings, id);
}

static inline const uint32_t *profile_frame_locations(const struct profile *profile,
                                                      const struct frame *frame)
{
    return profile->frame_locations.items + frame->first_location;
}
