#include "reader/report/pprof.h"

#include "share/util/hash.h"
#include "share/util/text.h"

#include <math.h>
#include <zlib.h>

// Field numbers of profile.proto.
enum {
    PROFILE_SAMPLE_TYPE = 1,
    PROFILE_SAMPLE,
    PROFILE_MAPPING,
    PROFILE_LOCATION,
    PROFILE_FUNCTION,
    PROFILE_STRING,
    PROFILE_TIME = 9,
    PROFILE_DURATION,
    PROFILE_PERIOD_TYPE,
    PROFILE_PERIOD,
    PROFILE_DEFAULT_SAMPLE_TYPE = 14
};
enum { VALUE_TYPE = 1, VALUE_UNIT };
enum { SAMPLE_LOCATIONS = 1, SAMPLE_VALUES };
enum { ID = 1, MAPPING_START, MAPPING_LIMIT, MAPPING_FILE = 5, MAPPING_BUILD_ID };
enum { MAPPING_HAS_FUNCTIONS = 7, MAPPING_HAS_INLINE_FRAMES = 10 };
enum { LOCATION_MAPPING = 2, LOCATION_ADDRESS, LOCATION_LINE };
enum { LINE_FUNCTION = 1, LINE_NUMBER };
enum { FUNCTION_NAME = 2, FUNCTION_FILE = 4 };
enum { WIRE_TYPE_VARINT = 0, WIRE_TYPE_BYTES = 2 };

// A module lies below NO_FILE_START, at a place that follows from its path and build-id. Above lies one
// mapping for the frames that have no file, such as a script's.
#define MODULE_SIZE ((uint64_t)1 << 36)
#define NO_FILE_START ((uint64_t)1 << 62)

static const char *const value_names[PPROF_VALUES] = {"alloc_objects", "alloc_space", "inuse_objects",
                                                      "inuse_space"};

// Only what the samples use is written. Ids count from 1 in the order of writing, which Parca requires.
struct encoder {
    const struct profile *profile;
    FILE *out;
    z_stream zlib;
    buffer pending, message, inner;
    struct string_pool strings;
    struct id_map mapping_ids, location_ids, function_ids;
    VECTOR(uint32_t) frames; // by location; ID_NONE for that of the other stacks
    VECTOR(struct location) functions;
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

static uint32_t id_in(struct id_map *ids, uint64_t key)
{
    return id_map_intern(ids, key, (uint32_t)ids->count) + 1;
}

static void put_string_id(struct encoder *encoder, buffer *out, unsigned field, const char *text)
{
    put_number(out, field, string_pool_add(&encoder->strings, text, SIZE_MAX));
}

static void put_value_type(struct encoder *encoder, unsigned field, const char *type, const char *unit)
{
    put_string_id(encoder, &encoder->message, VALUE_TYPE, type);
    put_string_id(encoder, &encoder->message, VALUE_UNIT, unit);
    end_message(encoder, field);
}

static void put_location_id(struct encoder *encoder, uint32_t frame)
{
    uint32_t id = id_in(&encoder->location_ids, frame);
    if (id > encoder->frames.count)
        vector_push(&encoder->frames, frame);
    put_varint(&encoder->inner, id);
}

static void put_sample(struct encoder *encoder, const struct pprof_sample *sample)
{
    const struct stack *stacks = encoder->profile->stacks.items;
    if (sample->stack == PPROF_OTHER_STACKS) {
        put_location_id(encoder, ID_NONE);
    } else {
        for (uint32_t stack = sample->stack; stack != STACK_EMPTY; stack = stacks[stack].parent)
            put_location_id(encoder, stacks[stack].frame);
    }
    put_nested(&encoder->message, SAMPLE_LOCATIONS, &encoder->inner);
    for (size_t i = 0; i < PPROF_VALUES; i++)
        put_varint(&encoder->inner, sample->values[i]);
    put_nested(&encoder->message, SAMPLE_VALUES, &encoder->inner);
    end_message(encoder, PROFILE_SAMPLE);
}

static uint64_t hash_text(uint64_t hash, const struct profile *profile, uint32_t id)
{
    return hash_bytes(hash, profile_text(profile, id), strlen(profile_text(profile, id)));
}

static uint64_t module_start(const struct profile *profile, uint32_t id)
{
    const struct profile_module *module = &profile->modules.items[id];
    uint64_t hash =
        hash_text(hash_bytes(0, module->build_id.bytes, module->build_id.size), profile, module->path);
    return id ? (1 + hash % (NO_FILE_START / MODULE_SIZE - 1)) * MODULE_SIZE : NO_FILE_START;
}

// Returns the id of the module's mapping, and writes that if it is new.
static uint32_t put_mapping(struct encoder *encoder, uint32_t module_id)
{
    const struct profile_module *module = &encoder->profile->modules.items[module_id];
    uint64_t start = module_start(encoder->profile, module_id);
    size_t count = encoder->mapping_ids.count;
    uint32_t id = id_in(&encoder->mapping_ids, module_id);
    if (id <= count)
        return id;
    char build_id[2 * sizeof module->build_id.bytes + 1] = "";
    for (size_t i = 0; i < module->build_id.size; i++)
        snprintf(build_id + 2 * i, 3, "%02x", module->build_id.bytes[i]);
    put_number(&encoder->message, ID, id);
    put_number(&encoder->message, MAPPING_START, start);
    put_number(&encoder->message, MAPPING_LIMIT, module_id ? start + MODULE_SIZE : INT64_MAX);
    put_string_id(encoder, &encoder->message, MAPPING_FILE, profile_text(encoder->profile, module->path));
    put_string_id(encoder, &encoder->message, MAPPING_BUILD_ID, build_id);
    for (unsigned field = MAPPING_HAS_FUNCTIONS; field <= MAPPING_HAS_INLINE_FRAMES; field++)
        put_number(&encoder->message, field, true);
    end_message(encoder, PROFILE_MAPPING);
    return id;
}

// Returns 0 unless the frame is an instruction in a file.
static uint32_t module_of(const struct frame *frame)
{
    bool is_code = frame->kind == FRAME_NATIVE || frame->kind == FRAME_INTERPRETER;
    return is_code && frame->offset < MODULE_SIZE ? frame->module : 0;
}

static uint64_t address_of(const struct profile *profile, const struct frame *frame)
{
    if (module_of(frame))
        return module_start(profile, frame->module) + frame->offset;
    uint64_t hash = 0;
    for (uint32_t i = 0; i < frame->location_count; i++) {
        const struct location *location =
            &profile->locations.items[profile_frame_locations(profile, frame)[i]];
        hash = hash_text(hash_text(hash_pair(hash, location->line), profile, location->function), profile,
                         location->file);
    }
    return NO_FILE_START + hash % (NO_FILE_START - 1);
}

// `location` has no function if it stands for the other stacks.
static void put_line(struct encoder *encoder, struct location location)
{
    uint32_t id = id_in(&encoder->function_ids, (uint64_t)location.function << 32 | location.file);
    if (id > encoder->functions.count)
        vector_push(&encoder->functions, location);
    put_number(&encoder->inner, LINE_FUNCTION, id);
    put_number(&encoder->inner, LINE_NUMBER, location.line);
    put_nested(&encoder->message, LOCATION_LINE, &encoder->inner);
}

static void put_location(struct encoder *encoder, size_t id, const struct frame *frame)
{
    const struct profile *profile = encoder->profile;
    uint32_t mapping = put_mapping(encoder, module_of(frame));
    put_number(&encoder->message, ID, id);
    put_number(&encoder->message, LOCATION_MAPPING, mapping);
    put_number(&encoder->message, LOCATION_ADDRESS, address_of(profile, frame));
    for (uint32_t i = frame->location_count; i-- > 0;)
        put_line(encoder, profile->locations.items[profile_frame_locations(profile, frame)[i]]);
    if (!frame->location_count)
        put_line(encoder, (struct location){0});
    end_message(encoder, PROFILE_LOCATION);
}

static void put_definitions(struct encoder *encoder)
{
    const struct profile *profile = encoder->profile;
    // pprof takes the first mapping for the program.
    if (profile->modules.count > PREDEFINED_MODULES)
        put_mapping(encoder, PREDEFINED_MODULES);
    for (size_t i = 0; i < encoder->frames.count; i++) {
        uint32_t frame = encoder->frames.items[i];
        put_location(encoder, i + 1, frame == ID_NONE ? &(struct frame){0} : &profile->frames.items[frame]);
    }
    for (size_t i = 0; i < encoder->functions.count; i++) {
        const struct location *function = &encoder->functions.items[i];
        put_number(&encoder->message, ID, i + 1);
        put_string_id(encoder, &encoder->message, FUNCTION_NAME,
                      function->function ? profile_text(profile, function->function) : "[other stacks]");
        put_string_id(encoder, &encoder->message, FUNCTION_FILE, profile_text(profile, function->file));
        end_message(encoder, PROFILE_FUNCTION);
    }
    vector_for_each(text, &encoder->strings.strings) {
        AUTO_FREE char *printable = text_printable(*text);
        put_bytes(&encoder->message, printable, strlen(printable));
        end_message(encoder, PROFILE_STRING);
    }
}

void pprof_write(FILE *out, const struct pprof_header *header, const pprof_samples *samples)
{
    enum { GZIP_WINDOW = 15 + 16, MEMORY_LEVEL = 8 };
    struct encoder encoder = {header->definitions, out};
    string_pool_init(&encoder.strings);
    deflateInit2(&encoder.zlib, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW, MEMORY_LEVEL, Z_DEFAULT_STRATEGY);
    for (enum pprof_value value = 0; value < PPROF_VALUES; value++)
        put_value_type(&encoder, PROFILE_SAMPLE_TYPE, value_names[value],
                       value == PPROF_ALLOC_SPACE || value == PPROF_INUSE_SPACE ? "bytes" : "count");
    put_value_type(&encoder, PROFILE_PERIOD_TYPE, "space", "bytes");
    put_number(&encoder.pending, PROFILE_PERIOD, MAXIMUM(header->sample_interval, 1));
    put_number(&encoder.pending, PROFILE_TIME, header->wall_us * 1000);
    put_number(&encoder.pending, PROFILE_DURATION, header->duration_us * 1000);
    put_string_id(&encoder, &encoder.pending, PROFILE_DEFAULT_SAMPLE_TYPE, value_names[header->shown]);
    vector_for_each(sample, samples) {
        if (!pprof_sample_is_empty(sample))
            put_sample(&encoder, sample);
    }
    put_definitions(&encoder);
    compress_pending(&encoder, Z_FINISH);
    deflateEnd(&encoder.zlib);
    vector_deinit(&encoder.pending);
    vector_deinit(&encoder.message);
    vector_deinit(&encoder.inner);
    string_pool_deinit(&encoder.strings);
    id_map_deinit(&encoder.mapping_ids);
    id_map_deinit(&encoder.location_ids);
    id_map_deinit(&encoder.function_ids);
    vector_deinit(&encoder.frames);
    vector_deinit(&encoder.functions);
}

struct ranked_sample {
    double share;
    size_t index;
};

static int by_share(const void *a, const void *b)
{
    const struct ranked_sample *first = a, *second = b;
    return COMPARE(second->share, first->share) ?: COMPARE(first->index, second->index);
}

bool *pprof_choose(const pprof_samples *samples, size_t most)
{
    double totals[PPROF_VALUES] = {0};
    vector_for_each(sample, samples) {
        for (size_t i = 0; i < PPROF_VALUES; i++)
            totals[i] += fabs((double)(int64_t)sample->values[i]);
    }
    AUTO_FREE VECTOR(struct ranked_sample) ranking = {0};
    vector_for_each(sample, samples) {
        double share = 0;
        for (size_t i = 0; i < PPROF_VALUES; i++)
            share = MAXIMUM(share, fabs((double)(int64_t)sample->values[i]) / MAXIMUM(totals[i], 1));
        if (share > 0)
            vector_push(&ranking, (struct ranked_sample){share, (size_t)(sample - samples->items)});
    }
    if (ranking.count > most)
        vector_sort(&ranking, by_share);
    bool *is_chosen = must_calloc(samples->count + 1, sizeof *is_chosen);
    for (size_t i = 0; i < MINIMUM(ranking.count, most); i++)
        is_chosen[ranking.items[i].index] = true;
    return is_chosen;
}

void pprof_fold(pprof_samples *samples, size_t most)
{
    AUTO_FREE bool *is_chosen = pprof_choose(samples, most);
    struct pprof_sample other = {PPROF_OTHER_STACKS};
    size_t kept = 0;
    for (size_t i = 0; i < samples->count; i++) {
        if (is_chosen[i])
            samples->items[kept++] = samples->items[i];
        for (size_t value = 0; !is_chosen[i] && value < PPROF_VALUES; value++)
            other.values[value] += samples->items[i].values[value];
    }
    samples->count = kept;
    vector_push(samples, other);
}

// A stack and its twin in the base become one sample, so that they are kept or folded together.
static pprof_samples samples_by_stack(const struct profile *profile)
{
    pprof_samples samples = {0};
    AUTO(id_map) indexes = {0};
    vector_for_each(allocating, &profile->allocating) {
        const struct costs *costs = &allocating->costs;
        const uint64_t values[PPROF_VALUES] = {costs->of[COST_ALLOCATIONS], costs->of[COST_ALLOCATED],
                                               costs->leaked_blocks, costs->of[COST_LEAKED]};
        uint32_t index = id_map_intern(&indexes, allocating->stack, (uint32_t)samples.count);
        if (index >= samples.count)
            vector_push(&samples, (struct pprof_sample){allocating->stack});
        for (size_t i = 0; i < PPROF_VALUES; i++)
            samples.items[index].values[i] += allocating->is_base ? -values[i] : values[i];
    }
    return samples;
}

// Traces that did not overlap in time all start at 0, so the latest gives the time.
static uint64_t end_wall_us(const struct profile *profile)
{
    uint64_t wall_us = 0;
    vector_for_each(trace, &profile->traces) {
        uint64_t end_us =
            MINIMUM(profile->start_us + profile->duration_us, trace->offset_us + trace->duration_us);
        if (!trace->is_base)
            wall_us = MAXIMUM(wall_us, trace->start_wall_us - trace->offset_us + end_us);
    }
    return wall_us;
}

void report_pprof(const struct report *report)
{
    const struct profile *profile = report->profile;
    AUTO_FREE pprof_samples samples = samples_by_stack(profile);
    pprof_fold(&samples, report->top ?: PPROF_MOST_SAMPLES);
    enum pprof_value shown = report->cost == COST_ALLOCATED ? PPROF_ALLOC_SPACE
                             : cost_is_count(report->cost)  ? PPROF_ALLOC_OBJECTS
                                                            : PPROF_INUSE_SPACE;
    pprof_write(report->out,
                &(struct pprof_header){profile, end_wall_us(profile), profile->duration_us,
                                       estimates_interval(profile), shown},
                &samples);
}
