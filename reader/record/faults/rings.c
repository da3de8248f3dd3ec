#include "reader/record/faults/rings.h"

#include "share/linux/proc.h"
#include "share/util/files.h"
#include "share/util/id_map.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

enum {
    LARGEST_RING = 32 << 20,
    SMALLEST_RING = 128 << 10,
    ALL_RINGS = 256 << 20,
    // Each sample copies this many bytes of stack into its ring. With 4 KiB, no stack of 18 frames could be
    // unwound.
    SMALL_STACK_COPY = 8 << 10,
    LARGE_STACK_COPY = 16 << 10,
    LONGEST_RECORD = 1 << 16,
};

static void close_all(struct rings *rings)
{
    vector_for_each(ring, &rings->list) {
        munmap(ring->page, rings->page_size + rings->data_size);
        close(ring->fd);
    }
    rings->list.count = 0;
}

// The rings belong to events of our own that never fire, so they outlive any of the program's threads.
static bool map_rings(struct rings *rings, int cpu_count)
{
    struct perf_event_attr holder = rings->attributes;
    holder.config = PERF_COUNT_SW_DUMMY;
    holder.inherit = holder.inherit_thread = false;
    holder.watermark = true;
    holder.wakeup_watermark = (uint32_t)MINIMUM(rings->data_size / 8, 1 << 20);
    for (int cpu = 0; cpu < cpu_count; cpu++) {
        AUTO_CLOSE int fd = fault_event_open(&holder, 0, cpu);
        if (fd < 0 && errno == ENODEV)
            continue; // it is offline
        void *page = fd < 0 ? MAP_FAILED
                            : mmap(NULL, rings->page_size + rings->data_size, PROT_READ | PROT_WRITE,
                                   MAP_SHARED, fd, 0);
        if (page == MAP_FAILED) {
            close_all(rings);
            return false;
        }
        epoll_ctl(rings->ready, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN | EPOLLET});
        vector_push(&rings->list, (struct ring){cpu, take_fd(&fd), page});
    }
    return true;
}

// Returns 0 or an errno.
static int watch_thread(struct rings *rings, pid_t tid, bool from_exec)
{
    vector_for_each(ring, &rings->list) {
        for (int is_major = 0; is_major <= 1; is_major++) {
            struct perf_event_attr attributes = rings->attributes;
            attributes.config = is_major ? PERF_COUNT_SW_PAGE_FAULTS_MAJ : PERF_COUNT_SW_PAGE_FAULTS_MIN;
            attributes.mmap = attributes.mmap2 = attributes.mmap_data = !is_major;
            attributes.comm = attributes.comm_exec = !is_major;
            attributes.enable_on_exec = from_exec;
            // A new thread inherits whether the event is enabled, so it must be enabled from the start.
            attributes.disabled = from_exec;
            int fd = fault_event_open(&attributes, tid, ring->cpu);
            if (fd < 0)
                return errno;
            vector_push(&rings->events, fd);
            if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) != 0)
                return errno;
        }
    }
    return 0;
}

// A thread that starts meanwhile may or may not have inherited the events, so it gets its own too.
static bool watch_threads(struct rings *rings, pid_t pid, bool from_exec, struct error *error)
{
    enum { MOST_PASSES = 4 };
    AUTO_FREE thread_list threads = {0};
    struct id_map watched = {0};
    int failure = 0;
    for (size_t pass = 0, known = SIZE_MAX; pass < MOST_PASSES && known != watched.count && !failure;
         pass++) {
        known = watched.count;
        proc_list_threads(pid, &threads);
        for (size_t i = 0; i < threads.count && !failure; i++) {
            if (id_map_add(&watched, (uint64_t)threads.items[i]))
                failure = watch_thread(rings, threads.items[i], from_exec);
            failure = failure == ESRCH ? 0 : failure;
        }
    }
    id_map_deinit(&watched);
    return failure ? fault_events_explain(failure, error)
                   : rings->events.count || fail(error, "it has ended");
}

bool rings_init(struct rings *rings, pid_t pid, bool from_exec, struct error *error)
{
    int cpu_count = (int)sysconf(_SC_NPROCESSORS_CONF);
    *rings = (struct rings){.page_size = (size_t)getpagesize(),
                            .data_size = LARGEST_RING,
                            .ready = epoll_create1(EPOLL_CLOEXEC),
                            .unwrapped = must_calloc(LONGEST_RECORD, 1)};
    allow_many_descriptors();
    if (!fault_events_probe(&rings->attributes, error))
        return false;
    while (rings->data_size > SMALLEST_RING && rings->data_size * (size_t)cpu_count > ALL_RINGS)
        rings->data_size /= 2;
    for (; !map_rings(rings, cpu_count); rings->data_size /= 2) {
        if (rings->data_size == SMALLEST_RING)
            return fail(error,
                        "page faults cannot be traced: no memory can be locked for them; raise ulimit -l");
    }
    rings->attributes.sample_stack_user =
        rings->data_size >= LARGEST_RING / 2 ? LARGE_STACK_COPY : SMALL_STACK_COPY;
    return watch_threads(rings, pid, from_exec, error);
}

void rings_deinit(struct rings *rings)
{
    vector_for_each(fd, &rings->events)
        close(*fd);
    close_all(rings);
    vector_deinit(&rings->events);
    vector_deinit(&rings->list);
    close_fd_at(&rings->ready);
    free(rings->unwrapped);
}

// Records are aligned to words, so no word wraps around the ring's end.
static const uint8_t *place_in(const struct rings *rings, const struct ring *ring, uint64_t position)
{
    return (const uint8_t *)ring->page + rings->page_size + position % rings->data_size;
}

static uint64_t next_time(const struct rings *rings, const struct ring *ring)
{
    if (ring->tail == ring->head)
        return UINT64_MAX;
    const struct perf_event_header *header = (const void *)place_in(rings, ring, ring->tail);
    // A sample starts with its thread and time; any other record ends with those and an id.
    uint64_t offset = header->type == PERF_RECORD_SAMPLE ? 16 : header->size - 16U;
    return *(const uint64_t *)place_in(rings, ring, ring->tail + offset);
}

static void take_record(struct rings *rings, struct ring *ring, ring_callback *callback, void *context)
{
    const uint8_t *record = place_in(rings, ring, ring->tail);
    struct perf_event_header header = *(const struct perf_event_header *)record;
    size_t before_end = rings->data_size - ring->tail % rings->data_size;
    if (header.size > before_end) {
        memcpy(rings->unwrapped, record, before_end);
        memcpy(rings->unwrapped + before_end, place_in(rings, ring, 0), header.size - before_end);
        record = rings->unwrapped;
    }
    callback(context, (size_t)(ring - rings->list.items), &header, next_time(rings, ring),
             cursor_over(record + sizeof header, header.size - sizeof header));
    ring->tail += header.size;
    __atomic_store_n(&ring->page->data_tail, ring->tail, __ATOMIC_RELEASE);
}

void rings_drain(struct rings *rings, uint64_t horizon_ns, ring_callback *callback, void *context)
{
    struct epoll_event woken[16];
    while (epoll_wait(rings->ready, woken, LENGTH(woken), 0) == LENGTH(woken))
        continue;
    vector_for_each(ring, &rings->list) {
        ring->head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
        rings->was_nearly_full |= ring->head - ring->tail + LONGEST_RECORD > rings->data_size;
    }
    for (;;) {
        struct ring *earliest = NULL;
        uint64_t earliest_ns = horizon_ns;
        vector_for_each(ring, &rings->list) {
            uint64_t time_ns = next_time(rings, ring);
            earliest = time_ns < earliest_ns ? ring : earliest;
            earliest_ns = MINIMUM(time_ns, earliest_ns);
        }
        if (!earliest)
            return;
        take_record(rings, earliest, callback, context);
    }
}

uint64_t rings_stop(struct rings *rings)
{
    uint64_t total = 0;
    vector_for_each(fd, &rings->events) {
        uint64_t count = 0;
        ioctl(*fd, PERF_EVENT_IOC_DISABLE, 0);
        total += read_fully(*fd, &count, sizeof count) ? count : 0;
    }
    return total;
}
