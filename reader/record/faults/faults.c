#include "reader/record/faults/faults.h"

#include "reader/arch/stack_walk.h"
#include "reader/record/events/threads.h"
#include "share/linux/pagemap.h"

#include <fcntl.h>
#include <sys/mman.h>

enum {
    REGIONS_PER_CHUNK = 128,
    // A page that is read before it is written faults twice.
    SAME_TOUCH_US = 100000,
    MAX_DEPTH = 2048,
};

struct faults *faults_new(struct events *events, struct process_info *process, uint64_t start_us,
                          bool from_exec, struct error *error)
{
    struct faults *faults = must_calloc(1, sizeof *faults);
    *faults = (struct faults){events, process, layers_find(&events->layers, SOURCE_FAULTS), start_us};
    mapped_files_init(&faults->files, &events->intern_tables, process->pid);
    if (!rings_init(&faults->rings, process->pid, from_exec, error)) {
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
                          threads_add(faults->events, process_info_inner_tid(faults->process, (pid_t)tid)));
    threads_note_activity(faults->events, thread);
    return thread;
}

static void add_page(struct faults *faults, struct bucket_fields fields, uint64_t address, uint64_t size)
{
    struct events *events = faults->events;
    const char *group = extents_find(&faults->files.extents, address) ? "[file]" : "[anonymous]";
    fields.size_class = size_class_of(size);
    fields.group = intern_tables_frame_of_text(&events->intern_tables, FRAME_GROUP, group, "", 0);
    uint32_t bucket = buckets_intern(&events->buckets, &fields);
    uint64_t page = ROUND_DOWN(address, size), region = ROUND_DOWN(page, pagemap_window_size());
    const struct block *earlier = blocks_find(&faults->layer->tracker.blocks, page);
    if (!events_have_room(events) || !page ||
        (earlier && earlier->size == size && block_bucket(earlier) != bucket &&
         events->now_us - earlier->allocated_us < SAME_TOUCH_US))
        return;
    tracker_allocate(&faults->layer->tracker, bucket, page, size, events->now_us);
    if (id_map_add(&faults->region_ids, region))
        vector_push(&faults->regions, region);
}

// Unwinds the copy of a stack that the kernel took with a sample, and returns its id in the trace.
// `is_partial` says that the copy ends because the sample had no more room.
static uint32_t unwind(struct mapped_files *files, struct stack_walk walk, bool is_partial)
{
    uint32_t frames[MAX_DEPTH];
    size_t count = 0;
    struct call_site site = {0};
    for (bool stepped = true; stepped && walk.at.ip && count < MAX_DEPTH;
         stepped = stack_walk_step(&walk, site.rule)) {
        site = mapped_files_call_site(files, walk.at.ip);
        frames[count++] = site.frame;
    }
    // Go ends its chains of frame pointers with a null one.
    bool is_whole =
        !walk.at.ip || rule_kind(site.rule) == RULE_OUTERMOST ||
        (rule_kind(site.rule) == RULE_GUESSED && !stack_walk_has_frame_pointer(&walk) && count > 1);
    uint32_t stack = is_whole                                             ? STACK_EMPTY
                     : (walk.ran_out && is_partial) || count == MAX_DEPTH ? STACK_CUT
                                                                          : STACK_UNFINISHED;
    while (count--) {
        if (frames[count] != FRAME_NONE)
            stack = intern_tables_extend_stack(files->intern_tables, stack, hash_pair(stack, frames[count]),
                                               frames[count]);
    }
    return stack;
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

    // A thread that has both its own perf event and an inherited one reports each fault twice.
    bool is_repeat = last->thread == tid && last->address == address && last->event != event;
    if (!is_repeat)
        *last = (struct last_sample){tid, address, event};
    faults->samples++;
    if (is_repeat || pid != (uint64_t)faults->process->pid || address >> BLOCK_FIELD_BITS ||
        faults->events->is_stopped)
        return;
    uint32_t stack = abi != PERF_SAMPLE_REGS_ABI_64
                         ? STACK_EMPTY
                         : unwind(&faults->files, stack_walk_start(registers, cursor_take(&space, copied)),
                                  copied == room);
    add_page(faults,
             (struct bucket_fields){stack, thread_for(faults, (uint32_t)tid), .source = SOURCE_FAULTS},
             address, MAXIMUM(page_size, faults->rings.page_size));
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
    bool is_ours = (uint32_t)cursor_fixed(&content, 8) == (uint32_t)faults->process->pid;
    if (header->type == PERF_RECORD_LOST) {
        faults->lost_samples += cursor_fixed(&content, 8);
        faults->has_missed_mappings = true;
    } else if (header->type == PERF_RECORD_MMAP2 && is_ours) {
        take_mapping(faults, content);
    } else if (header->type == PERF_RECORD_COMM && header->misc & PERF_RECORD_MISC_COMM_EXEC && is_ours) {
        tracker_free_all(&faults->layer->tracker, (struct free_info){events->now_us, .reason = REASON_EXEC});
        mapped_files_note(&faults->files, &(struct mapping){0, UINT64_MAX, .path = ""});
    }
}

void faults_take(struct faults *faults, uint64_t horizon_us)
{
    rings_drain(&faults->rings, horizon_us * 1000, take_record, faults);
}

static void check_pages(struct faults *faults, size_t count)
{
    struct tracker *tracker = &faults->layer->tracker;
    AUTO_CLOSE int pagemap = proc_open(proc_live_thread(faults->process->pid), "pagemap", O_RDONLY);
    uint64_t entries[PAGEMAP_WINDOW_PAGES];
    for (count = MINIMUM(count, faults->regions.count); count; count--) {
        uint64_t region = faults->regions.items[faults->next_region++ % faults->regions.count];
        size_t known = pagemap_read(pagemap, region, region + pagemap_window_size(), entries);
        for (size_t i = 0; i < known; i++) {
            uint64_t page = region + i * faults->rings.page_size;
            if (!(entries[i] & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED)) && blocks_find(&tracker->blocks, page))
                tracker_free(tracker, page, (struct free_info){faults->events->now_us});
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
    // The kernel reports lost samples only with the next record that fits, so the last ones may be
    // unreported.
    if (faults->rings.was_nearly_full && total > faults->samples)
        faults->lost_samples = MAXIMUM(faults->lost_samples, total - faults->samples);
    check_pages(faults, SIZE_MAX);
}
