#include "reader/record/scribe.h"

#include "share/util/hash.h"
#include "share/util/text.h"

#include <limits.h>

enum {
    // Further marks before the caller next resets the count share a chunk.
    MOST_CUTS_FOR_MARKS = 64,
    MOST_NOTES = 64,
};

static void update_totals(struct scribe *scribe)
{
    struct control_totals *totals = &scribe->totals;
    const struct ledger *ledger = &scribe->events.ledger;
    totals->source = SOURCE_HEAP;
    for (unsigned id = SOURCE_MMAP;
         id < TRACKABLE_SOURCES && !(scribe->track & TRACK_HEAP) && !ledger->sums.allocations; id++) {
        if (scribe->track >> id & 1) {
            totals->source = id;
            ledger = &scribe->events.layers.by_id[id]->ledger;
        }
    }
    uint64_t rss = gauges_rss(&scribe->gauges);
    totals->rss = rss ? rss : totals->rss;
    totals->first_rss = totals->first_rss ? totals->first_rss : rss;
    totals->allocations = ledger->sums.allocations;
    totals->live_bytes = ledger->sums.live_bytes;
    totals->peak_bytes = ledger->sums.peak_bytes;
    memcpy(totals->hook_hits, scribe->events.hook_hits, sizeof totals->hook_hits);
}

void scribe_end_chunk(struct scribe *scribe)
{
    const struct control_totals *totals = &scribe->totals;
    struct readings *readings = &scribe->readings;
    buffer records = {0};
    update_totals(scribe);
    readings_set(readings, READING_RSS, totals->rss);
    readings_set(readings, READING_LOST_EVENTS, totals->lost_events);
    readings_set(readings, READING_LOST_FAULTS, totals->lost_faults);
    readings_take_from(readings, &scribe->events);
    put_bytes(&records, scribe->remarks.items, scribe->remarks.count);
    scribe->remarks.count = 0;
    events_end_chunk(&scribe->events, &records, totals->elapsed_us, &readings->table);
    file_writer_submit(&scribe->writer, &records);
    // Only now, so that a frame's symbols follow its definition in the file.
    symbol_client_release_frames(&scribe->symbols);
}

static void put_image(struct scribe *scribe, const struct control_message *message, uint64_t time_us)
{
    buffer payload = {0}, records = {0};
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    if (!scribe->track && message->track & TRACK_HEAP)
        put_source_record(&records, SOURCE_HEAP, "heap");
    for (unsigned source = 0; source < TRACKABLE_SOURCES; source++) {
        if (message->track >> source & 1)
            layers_find(&scribe->events.layers, source);
    }
    put_varint(&payload, time_us);
    put_varint(&payload, (uint64_t)wall.tv_sec * 1000000 + (uint64_t)wall.tv_nsec / 1000);
    put_varint(&payload, (uint64_t)message->pid);
    put_varint(&payload, message->attached);
    put_counted(&payload, message->command, MINIMUM(message->command_size, sizeof message->command));
    put_varint(&payload, message->sample_interval);
    put_record(&records, RECORD_IMAGE, &payload);
    file_writer_submit(&scribe->writer, &records);
    vector_deinit(&payload);
}

static char *path_of(int fd)
{
    char path[PATH_MAX] = "";
    AUTO_FREE char *link = must_asprintf("/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) > 0 && text_ends_with(path, " (deleted)"))
        path[strlen(path) - strlen(" (deleted)")] = '\0';
    return must_strdup(path);
}

static void on_module(void *context, const struct placed_module *module, const char *path,
                      const struct build_id *build_id)
{
    struct scribe *scribe = context;
    if (!module->is_ours)
        symbol_client_add_module(&scribe->symbols, module->id, module->header, module->is_program, path,
                                 build_id);
}

static void on_frame(void *context, uint32_t frame, uint32_t module, uint64_t offset)
{
    struct scribe *scribe = context;
    symbol_client_add_frame(&scribe->symbols, module, frame, offset);
}

static char *thread_name(void *context, uint64_t tid)
{
    struct scribe *scribe = context;
    return gauges_thread_name(&scribe->gauges, tid);
}

static void put_remark(struct scribe *scribe, enum record_type type, const char *text)
{
    buffer payload = {0};
    put_varint(&payload, scribe->events.now_us);
    put_text(&payload, text);
    put_record(&scribe->remarks, type, &payload);
    vector_deinit(&payload);
}

// A chunk ends here, so that a window from or to the mark is exact.
static void on_mark(void *context, const char *name)
{
    struct scribe *scribe = context;
    if (scribe->cuts_for_marks++ < MOST_CUTS_FOR_MARKS)
        scribe_end_chunk(scribe);
    put_remark(scribe, RECORD_MARK, name);
}

void scribe_note(void *context, const char *text)
{
    struct scribe *scribe = context;
    uint32_t fresh = (uint32_t)scribe->notes.count;
    if (fresh == MOST_NOTES ||
        id_map_intern(&scribe->notes, hash_bytes(0, text, strlen(text)), fresh) != fresh)
        return;
    put_remark(scribe, RECORD_NOTE, text);
    control_send_text(scribe->control, CONTROL_NOTE, text);
}

bool scribe_init(struct scribe *scribe, int control_fd, int output_fd, int lobby_fd)
{
    scribe->control = control_fd;
    if (file_writer_init(&scribe->writer, output_fd) != 0)
        return false;
    symbol_client_init(&scribe->symbols, &scribe->writer, lobby_fd);
    events_init(&scribe->events,
                (struct events_listener){{on_module, on_frame, scribe}, thread_name, on_mark, scribe_note});
    return true;
}

void scribe_start_image(struct scribe *scribe, const struct control_message *message, const int *fds,
                        uint64_t time_us)
{
    put_image(scribe, message, time_us);
    scribe->track = message->track;
    scribe->events.ledger.sample_interval = scribe->events.layers.sample_interval = message->sample_interval;
    gauges_deinit(&scribe->gauges);
    gauges_init(&scribe->gauges, message->pid);
    events_start_image(&scribe->events, path_of(fds[IMAGE_PROGRAM]), time_us);
    struct memory_map map;
    if (memory_map_init(&map, proc_live_thread(message->pid)))
        mappings_seed(&scribe->events.mappings, &map);
    memory_map_deinit(&map);
    symbol_client_start_image(&scribe->symbols, message->pid, fds[IMAGE_ROOT], fds[IMAGE_PROGRAM]);
    AUTO_FREE char *perf_map = must_asprintf("/tmp/perf-%d.map", scribe->gauges.inner_pid);
    symbol_client_add_module(&scribe->symbols, MODULE_NONE, 0, false, perf_map, &(struct build_id){0});
    // The first chunk is empty: it gives the curves their start.
    scribe->totals.first_rss = 0;
    scribe_end_chunk(scribe);
}

void scribe_end_trace(struct scribe *scribe, uint32_t reason, uint32_t detail)
{
    buffer payload = {0}, records = {0};
    scribe_end_chunk(scribe);
    symbol_client_deinit(&scribe->symbols);
    put_varint(&payload, reason);
    put_varint(&payload, detail);
    put_record(&records, RECORD_END, &payload);
    file_writer_submit(&scribe->writer, &records);
    vector_deinit(&payload);
}
