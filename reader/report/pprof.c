#include "reader/report/pprof.h"

#include "share/util/text.h"

#include <zlib.h>

// Field numbers of profile.proto.
enum {
    PROFILE_SAMPLE_TYPE = 1,
    PROFILE_SAMPLE,
    PROFILE_MAPPING,
    PROFILE_LOCATION,
    PROFILE_FUNCTION,
    PROFILE_STRING
};
enum { PROFILE_TIME = 9, PROFILE_DURATION, PROFILE_DEFAULT_SAMPLE_TYPE = 14 };
enum { VALUE_TYPE = 1, VALUE_UNIT };
enum { SAMPLE_LOCATIONS = 1, SAMPLE_VALUES };
enum { ID = 1, MAPPING_FILE = 5, MAPPING_HAS_FUNCTIONS = 7, MAPPING_HAS_INLINE_FRAMES = 10 };
enum { LOCATION_MAPPING = 2, LOCATION_LINE = 4, LINE_FUNCTION = 1, LINE_NUMBER };
enum { FUNCTION_NAME = 2, FUNCTION_FILE = 4 };
enum { WIRE_TYPE_VARINT = 0, WIRE_TYPE_BYTES = 2 };

enum {
    ALLOC_OBJECTS,
    ALLOC_SPACE,
    INUSE_OBJECTS,
    INUSE_SPACE,
    SAMPLE_TYPES,
    UNIT_COUNT = SAMPLE_TYPES,
    UNIT_BYTES
};
// These strings follow the profile's own in the string table.
static const char *const extra_strings[] = {"alloc_objects", "alloc_space", "inuse_objects",
                                            "inuse_space",   "count",       "bytes"};

struct encoder {
    const struct profile *profile;
    FILE *out;
    z_stream zlib;
    buffer pending, message, inner;
};

static void put_number(buffer *out, unsigned field, uint64_t value)
{
    put_varint(out, field << 3 | WIRE_TYPE_VARINT);
    put_varint(out, value);
}

// This empties `content`.
static void put_nested(buffer *out, unsigned field, buffer *content)
{
    put_varint(out, field << 3 | WIRE_TYPE_BYTES);
    put_counted(out, content->items, content->count);
    content->count = 0;
}

static void compress_pending(struct encoder *encoder, int flush)
{
    uint8_t block[16384];
    encoder->zlib.next_in = encoder->pending.items;
    encoder->zlib.avail_in = (uInt)encoder->pending.count;
    do {
        encoder->zlib.next_out = block;
        encoder->zlib.avail_out = sizeof block;
        deflate(&encoder->zlib, flush);
        fwrite(block, 1, sizeof block - encoder->zlib.avail_out, encoder->out);
    } while (encoder->zlib.avail_out == 0);
    encoder->pending.count = 0;
}

static void end_message(struct encoder *encoder, unsigned field)
{
    enum { WORTH_COMPRESSING = 1 << 16 };
    put_nested(&encoder->pending, field, &encoder->message);
    if (encoder->pending.count >= WORTH_COMPRESSING)
        compress_pending(encoder, Z_NO_FLUSH);
}

static void put_sample(struct encoder *encoder, const struct allocating_stack *allocating)
{
    const struct profile *profile = encoder->profile;
    const struct costs *costs = &allocating->costs;
    const uint64_t values[SAMPLE_TYPES] = {costs->of[COST_ALLOCATIONS], costs->of[COST_ALLOCATED],
                                           costs->leaked_blocks, costs->of[COST_LEAKED]};
    for (uint32_t stack = allocating->stack; stack != STACK_EMPTY;
         stack = profile->stacks.items[stack].parent) {
        const struct frame *frame = &profile->frames.items[profile->stacks.items[stack].frame];
        for (uint32_t i = frame->location_count; i-- > 0;)
            put_varint(&encoder->inner, profile_frame_locations(profile, frame)[i] + 1);
    }
    put_nested(&encoder->message, SAMPLE_LOCATIONS, &encoder->inner);
    for (size_t i = 0; i < SAMPLE_TYPES; i++)
        put_varint(&encoder->inner, allocating->is_base ? -values[i] : values[i]);
    put_nested(&encoder->message, SAMPLE_VALUES, &encoder->inner);
    end_message(encoder, PROFILE_SAMPLE);
}

// Each location has a function of the same id, and each module's path a mapping. Ids count from 1.
static void put_locations(struct encoder *encoder)
{
    const struct profile *profile = encoder->profile;
    AUTO(id_map) mappings = {0};
    for (size_t i = PREDEFINED_MODULES; i <= profile->modules.count; i++) {
        uint32_t path = profile->modules.items[i % profile->modules.count].path;
        if (!id_map_add(&mappings, path))
            continue;
        put_number(&encoder->message, ID, mappings.count);
        put_number(&encoder->message, MAPPING_FILE, path);
        for (unsigned field = MAPPING_HAS_FUNCTIONS; field <= MAPPING_HAS_INLINE_FRAMES; field++)
            put_number(&encoder->message, field, true);
        end_message(encoder, PROFILE_MAPPING);
    }
    for (size_t id = 1; id <= profile->locations.count; id++) {
        const struct location *location = &profile->locations.items[id - 1];
        put_number(&encoder->message, ID, id);
        put_number(&encoder->message, FUNCTION_NAME, location->function);
        put_number(&encoder->message, FUNCTION_FILE, location->file);
        end_message(encoder, PROFILE_FUNCTION);
        put_number(&encoder->inner, LINE_FUNCTION, id);
        put_number(&encoder->inner, LINE_NUMBER, location->line);
        put_number(&encoder->message, ID, id);
        put_number(&encoder->message, LOCATION_MAPPING, id_map_find(&mappings, location->module) + 1);
        put_nested(&encoder->message, LOCATION_LINE, &encoder->inner);
        end_message(encoder, PROFILE_LOCATION);
    }
}

static void put_string(struct encoder *encoder, const char *text)
{
    AUTO_FREE char *printable = text_printable(text);
    put_bytes(&encoder->message, printable, strlen(printable));
    end_message(encoder, PROFILE_STRING);
}

void report_pprof(const struct report *report)
{
    enum { GZIP_WINDOW = 15 + 16, MEMORY_LEVEL = 8 };
    const struct profile *profile = report->profile;
    struct encoder encoder = {profile, report->out};
    uint64_t first_extra = profile->strings.strings.count;
    deflateInit2(&encoder.zlib, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW, MEMORY_LEVEL, Z_DEFAULT_STRATEGY);
    for (uint64_t type = 0; type < SAMPLE_TYPES; type++) {
        put_number(&encoder.message, VALUE_TYPE, first_extra + type);
        put_number(&encoder.message, VALUE_UNIT,
                   first_extra + (type == ALLOC_SPACE || type == INUSE_SPACE ? UNIT_BYTES : UNIT_COUNT));
        end_message(&encoder, PROFILE_SAMPLE_TYPE);
    }
    vector_for_each(allocating, &profile->allocating) {
        if (allocating->costs.of[COST_ALLOCATIONS])
            put_sample(&encoder, allocating);
    }
    put_locations(&encoder);
    vector_for_each(text, &profile->strings.strings)
        put_string(&encoder, *text);
    for (size_t i = 0; i < LENGTH(extra_strings); i++)
        put_string(&encoder, extra_strings[i]);
    uint64_t shown = report->cost == COST_ALLOCATED ? ALLOC_SPACE
                     : cost_is_count(report->cost)  ? ALLOC_OBJECTS
                                                    : INUSE_SPACE;
    put_number(&encoder.pending, PROFILE_TIME,
               (profile->traces.items[0].start_wall_us + profile->start_us) * 1000);
    put_number(&encoder.pending, PROFILE_DURATION, profile->duration_us * 1000);
    put_number(&encoder.pending, PROFILE_DEFAULT_SAMPLE_TYPE, first_extra + shown);
    compress_pending(&encoder, Z_FINISH);
    deflateEnd(&encoder.zlib);
    vector_deinit(&encoder.pending);
    vector_deinit(&encoder.message);
    vector_deinit(&encoder.inner);
}
