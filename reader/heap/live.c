#include "reader/heap/live.h"

#include "share/linux/proc.h"
#include "share/util/files.h"
#include "share/util/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/resource.h>

#define read_table(fd, vector, wanted) \
    ({ \
        vector_reserve(vector, wanted); \
        (vector)->count = (wanted); \
        read_fully(fd, (vector)->items, (wanted) * sizeof *(vector)->items); \
    })

static struct region region_from(const struct frozen_region *frozen, const char *text, const int *fds)
{
    return (struct region){
        .start = frozen->start,
        .end = frozen->end,
        .file_offset = frozen->file_offset,
        .flags = (unsigned)frozen->flags,
        .path = text + frozen->path_at,
        .fd = fds[frozen->saved_at ? FROZEN_DESCRIPTION : FROZEN_MEMORY],
        .stored_at = frozen->saved_at ? frozen->saved_at : frozen->start,
        .stored_size = frozen->end - frozen->start,
        .pagemap =
            frozen->saved_at ? -1 : fds[frozen->flags & REGION_SHARED ? FROZEN_LIVE_PAGEMAP : FROZEN_PAGEMAP],
    };
}

static void note_blind_spots(struct space *space)
{
    enum { MOST_NAMED = 4 };
    uint64_t shared = 0, unstopped = 0;
    char ids[MOST_NAMED * 24] = "";
    vector_for_each(region, &space->regions) {
        if ((region->flags & (REGION_SHARED | REGION_NO_POINTERS)) == REGION_SHARED && region->pagemap >= 0)
            shared += region->end - region->start;
    }
    vector_for_each(thread, &space->threads) {
        if (!thread->thread_pointer && unstopped++ < MOST_NAMED)
            snprintf(ids + strlen(ids), sizeof ids - strlen(ids), "%s%" PRIu64, *ids ? ", " : "",
                     thread->tid);
    }
    if (shared)
        space_note(space,
                   "%s of shared memory was not frozen, and only its resident pages were searched; a block "
                   "that is held only from there may look lost",
                   human_bytes(shared).text);
    if (unstopped)
        space_note(space,
                   "%s of its threads could not be stopped without harm (%s%s); their stacks were searched, "
                   "but a block "
                   "that only their registers hold may look lost",
                   human_count(unstopped).text, ids, unstopped > MOST_NAMED ? ", ..." : "");
}

// Under a limit that we share with the program, it is we who must run out of memory.
static bool stay_within(uint64_t room, struct error *error)
{
    enum { LEAST_ROOM = 4 << 20 };
    AUTO_FREE char *status = proc_read(getpid(), "status", NULL);
    struct rlimit limit;
    if (room < LEAST_ROOM)
        return fail(
            error,
            "memattach is under the same memory limit, which has only %s left; run it outside that cgroup",
            human_bytes(room).text);
    if (room == UINT64_MAX || getrlimit(RLIMIT_DATA, &limit) != 0)
        return true;
    limit.rlim_cur = MINIMUM(limit.rlim_cur, proc_status_bytes(status, "VmData") + room / 4 * 3);
    setrlimit(RLIMIT_DATA, &limit);
    return true;
}

bool live_load(struct space *space, const int *fds, struct error *error)
{
    int fd = fds[FROZEN_DESCRIPTION];
    struct frozen_header header;
    AUTO_FREE VECTOR(struct frozen_region) regions = {0};
    bool loaded = pread(fd, &header, sizeof header, 0) == sizeof header &&
                  lseek(fd, (off_t)header.tables_at, SEEK_SET) > 0 &&
                  read_table(fd, &space->threads, header.thread_count) &&
                  read_table(fd, &regions, header.region_count) &&
                  read_table(fd, &space->own, header.own_count) &&
                  read_table(fd, &space->kernel_words, header.kernel_word_count) &&
                  read_fully(fd, space->text = must_calloc(header.text_size + 1, 1), header.text_size);
    for (size_t i = 0; loaded && i < regions.count && regions.items[i].end < SPACE_END; i++)
        vector_push(&space->regions, region_from(&regions.items[i], space->text, fds));
    if (!loaded)
        return fail(error,
                    "the reader cannot make sense of memattach's description of it; install both again");
    space->is_live = space->knows_files = true;
    space->is_running = space->lacks_roots = header.is_running;
    if (!space->is_running)
        note_blind_spots(space);
    return stay_within(header.shared_room, error);
}
