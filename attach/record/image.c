#include "attach/record/image.h"

#include "share/protocol/wire.h"
#include "share/util/files.h"
#include "share/util/units.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

// All entries of a robust list lie at one distance from their futexes. The program must not be able to change
// the list, so an entry has a private page, which the start of the shared header follows.
struct stand_in {
    struct robust_list entry;
    _Alignas(MACHINE_MAX_PAGE_SIZE) char header[MACHINE_MAX_PAGE_SIZE];
};

static struct robust_list_head robust = {
    {&robust.list}, offsetof(struct stand_in, header) + offsetof(struct wire_header, reader)};

// Only the first page of the header is mapped.
static struct wire_header *header_of(struct stand_in *stand_in)
{
    return (struct wire_header *)(uintptr_t)stand_in->header;
}

static struct stand_in *stand_in_new(int shared_memory)
{
    const int protection = PROT_READ | PROT_WRITE;
    struct stand_in *stand_in = mmap(NULL, sizeof *stand_in, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stand_in == MAP_FAILED)
        return NULL;
    if (mmap(stand_in->header, sizeof stand_in->header, protection, MAP_SHARED | MAP_FIXED, shared_memory,
             0) == MAP_FAILED) {
        munmap(stand_in, sizeof *stand_in);
        return NULL;
    }
    stand_in->entry.next = robust.list.next;
    atomic_signal_fence(memory_order_seq_cst);
    robust.list.next = &stand_in->entry;
    syscall(SYS_set_robust_list, &robust, sizeof robust);
    atomic_store(&header_of(stand_in)->reader, (uint32_t)getpid());
    return stand_in;
}

static void stand_in_free(struct stand_in *stand_in)
{
    uint32_t ours = (uint32_t)getpid();
    // If no reader has taken over, none will.
    atomic_compare_exchange_strong(&header_of(stand_in)->reader, &ours, FUTEX_OWNER_DIED);
    struct robust_list *before = &robust.list;
    while (before->next != &stand_in->entry)
        before = before->next;
    before->next = stand_in->entry.next;
    munmap(stand_in, sizeof *stand_in);
}

void image_init(struct image *image, const struct target *target)
{
    pid_t view = target_view(target);
    *image = (struct image){
        {CONTROL_IMAGE, .start_us = monotonic_us(), .start_count = machine_counter(), .pid = target->pid},
        proc_open(view, "exe", O_PATH)};
    AUTO_FREE char *status = proc_read(view, "status", NULL);
    image->message.inner_pid = (int32_t)proc_status_number(status, "NStgid");
    image->message.totals.rss = proc_status_bytes(status, "VmRSS");
    AUTO_CLOSE int command = proc_open(view, "cmdline", O_RDONLY);
    ssize_t size = read(command, image->message.command, sizeof image->message.command);
    image->message.command_size = size > 0 ? (uint32_t)size : 0;
}

void image_deinit(struct image *image)
{
    close_fd_at(&image->program);
    vector_deinit(&image->reserved);
    if (image->stand_in)
        stand_in_free(image->stand_in);
    image->stand_in = NULL;
}

bool image_prepare_late_start(struct image *image, int shared_memory)
{
    if (!(image->stand_in = stand_in_new(shared_memory)))
        return false;
    image->message.is_late = true;
    struct memory_map map;
    memory_map_init(&map, image->message.pid);
    vector_for_each(mapping, &map.mappings) {
        if (mapping_is_reserved(mapping))
            vector_push(&image->reserved,
                        (struct reserved_range){mapping->start, mapping->end, mapping->inode != 0});
    }
    memory_map_deinit(&map);
    return true;
}

void image_beat(const struct image *image)
{
    if (image->stand_in)
        atomic_fetch_add(&header_of(image->stand_in)->heartbeat, 1);
}

bool image_send(const struct image *image, int reader, int root, const struct channel *channel)
{
    struct control_message ranges = {CONTROL_RESERVED};
    for (size_t sent = 0; sent < image->reserved.count; sent += ranges.detail) {
        ranges.detail = (uint32_t)MINIMUM(image->reserved.count - sent,
                                          sizeof ranges.command / sizeof(struct reserved_range));
        memcpy(ranges.command, image->reserved.items + sent, ranges.detail * sizeof(struct reserved_range));
        control_send(reader, &ranges);
    }
    int fds[] = {[IMAGE_ROOT] = root,
                 [IMAGE_MEMORY] = channel->memory,
                 [IMAGE_PIPE] = channel->pipe,
                 [IMAGE_PROGRAM] = image->program};
    return send_with_fds(reader, &image->message, sizeof image->message, fds,
                         LENGTH(fds) - (image->program < 0));
}
