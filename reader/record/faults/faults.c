#include "reader/record/faults/faults.h"

#include "reader/record/faults/sampled_stack.h"
#include "share/util/pagemap.h"

#include <fcntl.h>
#include <sys/mman.h>

enum {
    REGIONS_PER_CHUNK = 128,
    // A page that is read before it is written faults twice.
    SAME_TOUCH_US = 100000,
};

struct faults *faults_new(struct events *events, struct gauges *gauges, uint64_t start_us, bool from_exec,
                          struct error *error)
{
    struct faults *faults = must_calloc(1, sizeof *faults);
    *faults = (struct faults){events, gauges, layers_find(&events->layers, SOURCE_FAULTS), start_us};
    mapped_files_init(&faults->files, &events->catalogue, gauges->pid);
    if (!rings_init(&faults->rings, gauges->pid, from_exec, error)) {
        faults_free(faults);
        return NULL;
    }
    faults->last_samples = must_calloc(faults->rings.list.count, sizeof *faults->last_samples);
    if (!from_exec)
        mapped_files_note_present(&faults->files);
    return faults;
}

void faults_free(struct faults *faults)
{
    rings_deinit(&faults->rings);
    mapped_files_deinit(&faults->files);
    free(faults->last_samples);
    id_map_deinit(&faults->thread_ids);
    id_map_deinit(&faults->region_ids);
    vector_deinit(&faults->regions);
    free(faults);
}

static uint32_t thread_for(struct faults *faults, uint32_t tid)
{
    uint32_t thread = id_map_find(&faults->thread_ids, tid);
    if (thread == ID_NONE)
        thread =
            id_map_intern(&faults->thread_ids, tid,
                          events_add_thread(faults->events, gauges_inner_tid(faults->gauges, (pid_t)tid)));
    events_note_activity(faults->events, thread);
    return thread;
}

static void add_page(struct faults *faults, struct origin_facts facts, uint64_t address, uint64_t size)
{
    struct events *events = faults->events;
    const char *group = mapped_files_contain(&faults->files, address) ? "[file]" : "[anonymous]";
    facts.size_class = size_class_of(size);
    facts.group = catalogue_frame_of_text(&events->catalogue, FRAME_GROUP, group, "", 0);
    uint32_t origin = origins_intern(&events->origins, &facts);
    uint64_t page = ROUND_DOWN(address, size), region = ROUND_DOWN(page, PAGEMAP_WINDOW_SIZE);
    const struct block *earlier = blocks_find(&faults->layer->ledger.blocks, page);
    if (!events_have_room(events) || !page ||
        (earlier && earlier->size == size && block_origin(earlier) != origin &&
         events->now_us - earlier->born_us < SAME_TOUCH_US))
        return;
    ledger_allocate(&faults->layer->ledger, origin, page, size, events->now_us);
    if (id_map_intern(&faults->region_ids, region, (uint32_t)faults->regions.count) == faults->regions.count)
        vector_push(&faults->regions, region);
}

static void take_sample(struct faults *faults, struct last_sample *last, struct cursor content)
{
    uint64_t pid = cursor_fixed(&content, 4), tid = cursor_fixed(&content, 4);
    cursor_take(&content, sizeof(uint64_t)); // the time
    uint64_t address = cursor_fixed(&content, 8), event = cursor_fixed(&content, 8);
    uint64_t registers[SAMPLED_REGISTER_COUNT] = {0}, abi = cursor_fixed(&content, 8);
    for (size_t i = 0; abi != PERF_SAMPLE_REGS_ABI_NONE && i < LENGTH(registers); i++)
        registers[i] = cursor_fixed(&content, 8);
    uint64_t room = cursor_fixed(&content, 8);
    struct cursor space = cursor_take(&content, room);
    uint64_t copied = room ? cursor_fixed(&content, 8) : 0;
    uint64_t page_size = cursor_left(&content) ? cursor_fixed(&content, 8) : 0;

    // A thread that has an event of its own and an inherited one tells of each fault twice.
    bool is_repeat = last->thread == tid && last->address == address && last->event != event;
    if (!is_repeat)
        *last = (struct last_sample){tid, address, event};
    faults->samples++;
    if (is_repeat || pid != (uint64_t)faults->gauges->pid || address >> BLOCK_FIELD_BITS ||
        faults->events->broken)
        return;
    uint32_t stack = abi != PERF_SAMPLE_REGS_ABI_64
                         ? STACK_EMPTY
                         : sampled_stack_identify(&faults->files, frames_sampled_registers(registers),
                                                  cursor_take(&space, copied), copied == room);
    add_page(faults, (struct origin_facts){stack, thread_for(faults, (uint32_t)tid), .source = SOURCE_FAULTS},
             address, MAXIMUM(page_size, MACHINE_PAGE_SIZE));
}

static void take_mapping(struct faults *faults, struct cursor content)
{
    uint64_t start = cursor_fixed(&content, 8), size = cursor_fixed(&content, 8);
    struct mapping mapping = {start, start + size, cursor_fixed(&content, 8)};
    cursor_take(&content, sizeof(uint64_t)); // the device
    mapping.inode = cursor_fixed(&content, 8);
    cursor_take(&content, sizeof(uint64_t)); // its generation
    mapping.executable = cursor_fixed(&content, 8) & PROT_EXEC;
    AUTO_FREE char *path = must_strndup((const char *)content.at, cursor_left(&content));
    mapping.path = path;
    mapped_files_note(&faults->files, &mapping);
}

static void take_record(void *context, size_t ring, const struct perf_event_header *header, uint64_t time_ns,
                        struct cursor content)
{
    struct faults *faults = context;
    struct events *events = faults->events;
    events->now_us = MAXIMUM(events->now_us, MAXIMUM(time_ns / 1000, faults->start_us) - faults->start_us);
    if (header->type == PERF_RECORD_SAMPLE) {
        take_sample(faults, &faults->last_samples[ring], content);
        return;
    }
    bool is_ours = (uint32_t)cursor_fixed(&content, 8) == (uint32_t)faults->gauges->pid;
    if (header->type == PERF_RECORD_LOST) {
        faults->lost_samples += cursor_fixed(&content, 8);
        faults->has_missed_mappings = true;
    } else if (header->type == PERF_RECORD_MMAP2 && is_ours) {
        take_mapping(faults, content);
    } else if (header->type == PERF_RECORD_COMM && header->misc & PERF_RECORD_MISC_COMM_EXEC && is_ours) {
        ledger_release_all(&faults->layer->ledger, (struct release){events->now_us, .manner = MANNER_EXEC});
        mapped_files_note(&faults->files, &(struct mapping){0, UINT64_MAX, .path = ""});
    }
}

void faults_take(struct faults *faults, uint64_t horizon_us)
{
    rings_drain(&faults->rings, horizon_us * 1000, take_record, faults);
}

static void check_pages(struct faults *faults, size_t count)
{
    struct ledger *ledger = &faults->layer->ledger;
    AUTO_CLOSE int pagemap = proc_open(proc_live_thread(faults->gauges->pid), "pagemap", O_RDONLY);
    uint64_t entries[PAGEMAP_WINDOW_PAGES];
    for (count = MINIMUM(count, faults->regions.count); count; count--) {
        uint64_t region = faults->regions.items[faults->next_region++ % faults->regions.count];
        size_t known = pagemap_read(pagemap, region, region + PAGEMAP_WINDOW_SIZE, entries);
        for (size_t i = 0; i < known; i++) {
            uint64_t page = region + i * MACHINE_PAGE_SIZE;
            if (!(entries[i] & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED)) && blocks_find(&ledger->blocks, page))
                ledger_free(ledger, page, (struct release){faults->events->now_us});
        }
    }
}

void faults_check_some_pages(struct faults *faults)
{
    if (faults->has_missed_mappings)
        mapped_files_note_present(&faults->files);
    faults->has_missed_mappings = false;
    check_pages(faults, REGIONS_PER_CHUNK);
}

void faults_finish(struct faults *faults)
{
    uint64_t total = rings_stop(&faults->rings);
    faults_take(faults, UINT64_MAX / 1000);
    // The kernel tells of a loss only with the next record that fits.
    if (faults->rings.was_nearly_full && total > faults->samples)
        faults->lost_samples = MAXIMUM(faults->lost_samples, total - faults->samples);
    check_pages(faults, SIZE_MAX);
}
