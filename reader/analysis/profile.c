#include "reader/analysis/profile.h"

#include "reader/trace/snapshot_format.h"
#include "share/protocol/control.h"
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
        *frame = (struct frame){
            frame->module, (uint32_t)profile->frame_locations.count, 0, frame->kind, frame->offset,
            frame->callee};
    vector_push(&profile->frame_locations, intern_location(profile, location));
    frame->location_count++;
}

void profile_name_by_address(struct profile *profile, struct frame *frame)
{
    if (!frame->location_count)
        profile_add_location(profile, frame, (struct location){0});
}

struct profile_source *profile_find_source(const struct profile *profile, uint32_t name)
{
    vector_for_each(source, &profile->sources) {
        if (source->name == name)
            return source;
    }
    return NULL;
}

bool profile_counts(const struct profile *profile, const char *source)
{
    return text_equal(profile_text(profile, profile->source), source);
}

bool profile_counts_heap(const struct profile *profile)
{
    return profile_counts(profile, "heap") || profile_counts(profile, SOURCE_ALL_NAME);
}

bool trace_saw_process_end(const struct trace_facts *trace)
{
    return trace->has_end && (trace->end_reason == END_EXITED || trace->end_reason == END_SIGNALLED ||
                              trace->end_reason == END_OOM_KILLED || trace->end_reason == END_EXEC);
}

bool trace_is_approximate(const struct trace_facts *trace)
{
    struct cursor record = cursor_over(trace->snapshot.items, trace->snapshot.count);
    return cursor_varint(&record) & SNAPSHOT_IS_APPROXIMATE;
}

bool trace_reaches_its_end(const struct trace_facts *trace)
{
    return trace->has_end && trace->file_state == FILE_SOUND && !end_reason_is_failure(trace->end_reason);
}

bool profile_counts_kernel(const struct profile *profile)
{
    const struct profile_source *source = profile_find_source(profile, profile->source);
    return source && source->is_from_kernel;
}

uint64_t profile_sample_interval(const struct profile *profile)
{
    uint64_t interval = 0;
    vector_for_each(trace, &profile->traces)
        interval = MAXIMUM(interval, trace->sample_interval);
    return profile_counts_kernel(profile) || profile->is_exact_by_holder ? 0 : interval;
}

bool trace_is_complete(const struct trace_facts *trace)
{
    for (enum missed_kind kind = 0; kind < MISSED_KINDS; kind++) {
        if (kind != MISSED_UNFOLLOWED_CHILDREN && trace->missed[kind])
            return false;
    }
    return trace_reaches_its_end(trace);
}

uint64_t profile_missed(const struct profile *profile, enum missed_kind kind)
{
    uint64_t count = 0;
    vector_for_each(trace, &profile->traces)
        count += trace->missed[kind];
    return count;
}

uint64_t profile_end_us(const struct profile *profile, bool is_base)
{
    uint64_t end_us = 0;
    vector_for_each(trace, &profile->traces) {
        if (trace->is_base == is_base)
            end_us = MAXIMUM(end_us, trace->offset_us + trace->duration_us);
    }
    return end_us;
}

struct clock_span profile_span(const struct profile *profile, bool is_base)
{
    uint64_t start_us = TRACE_LATEST_US;
    vector_for_each(trace, &profile->traces) {
        if (trace->is_base == is_base)
            start_us = MINIMUM(start_us, trace->start_wall_us);
    }
    return (struct clock_span){start_us, start_us + profile_end_us(profile, is_base)};
}
