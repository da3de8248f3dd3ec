#include "reader/snapshot/command.h"

#include "reader/heap/core.h"
#include "reader/heap/live.h"
#include "reader/snapshot/explain.h"
#include "reader/snapshot/trace.h"
#include "share/linux/proc.h"
#include "share/util/files.h"
#include "share/util/units.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <time.h>

struct job {
    struct snapshot_request request;
    struct core core; // for a live program, only the space in it is used
    struct heap_profile profile;
    int root;
    const char *stage;
    uint64_t time_us, read_bytes, told_us;
};

static void tell(struct snapshot_reply reply, const char *text)
{
    snprintf(reply.text, sizeof reply.text, "%s", text);
    send_with_fds(READER_CONTROL_FD, &reply, sizeof reply, NULL, 0);
}

static void on_progress(void *context, uint64_t bytes)
{
    enum { EVERY_US = 100000 };
    struct job *job = context;
    job->read_bytes += bytes;
    if (monotonic_us() - job->told_us < EVERY_US)
        return;
    job->told_us = monotonic_us();
    tell((struct snapshot_reply){SNAPSHOT_PROGRESS, .read_bytes = job->read_bytes}, job->stage);
}

static void start_stage(struct job *job, const char *stage)
{
    job->stage = stage;
    job->read_bytes = job->told_us = 0;
    on_progress(job, 0);
}

static bool load(struct job *job, struct error *error)
{
    struct snapshot_request *request = &job->request;
    struct core *core = &job->core;
    if (!request->is_core) {
        int fds[FROZEN_FD_COUNT];
        for (int i = 0; i < FROZEN_FD_COUNT; i++)
            fds[i] = SNAPSHOT_FIRST_FD + i;
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        job->time_us = (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
        proc_offer_to_oom_killer(getpid());
        *core = (struct core){.open_fd = -1};
        job->root = proc_open(proc_live_thread(request->pid), "root", O_PATH | O_DIRECTORY);
        space_init(&core->space);
        if (request->why_running[0])
            space_note(
                &core->space,
                "the snapshot is approximate, and calls no block lost: the program ran while it was read, "
                "since %s",
                request->why_running);
        return live_load(&core->space, fds, error);
    }
    job->root = SNAPSHOT_FIRST_FD + SNAPSHOT_SYSROOT;
    if (!core_init(core, SNAPSHOT_FIRST_FD + SNAPSHOT_CORE, job->root, error))
        return false;
    job->time_us = (uint64_t)core->time * 1000000;
    request->pid = (int32_t)core->pid;
    request->command_size = 0;
    for (char *rest, *word = strtok_r(core->arguments, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        request->command_size =
            (uint32_t)(stpcpy(request->command + request->command_size, word) + 1 - request->command);
    return true;
}

static void note_missing_files(struct core *core)
{
    size_t count = core->refused_modules.count;
    AUTO_FREE char *others = count > 1 ? must_asprintf(" (and %zu more)", count - 1) : must_strdup("");
    if (count)
        space_note(&core->space,
                   "%s%s is missing or has changed, so C++ types and holders may lack names; give the root "
                   "of the files "
                   "that the program ran with as --sysroot",
                   core->refused_modules.items[0], others);
}

static struct snapshot_reply sum_up(const struct job *job)
{
    const struct heap_profile *profile = &job->profile;
    struct snapshot_reply reply = {SNAPSHOT_DONE, job->request.pid, profile->is_partial, profile->finds_lost};
    vector_for_each(use, &profile->heap.arenas) {
        reply.used.blocks += use->used_blocks;
        reply.used.bytes += use->used_bytes;
        reply.free_bytes += use->kind == ARENA_SCRIPT ? 0 : use->free_bytes + use->cached_bytes;
    }
    vector_for_each(group, &profile->groups) {
        reply.unreachable.blocks += reachability_is_lost(group->reachability) ? group->count : 0;
        reply.unreachable.bytes += reachability_is_lost(group->reachability) ? group->count * group->size : 0;
    }
    return reply;
}

static void tell_notes(const struct job *job)
{
    vector_for_each(note, &job->core.space.notes)
        tell((struct snapshot_reply){SNAPSHOT_NOTE}, note->text);
    // This note stays out of the trace, which holds no addresses.
    AUTO_FREE char *place =
        must_asprintf("the heap stops making sense at 0x%" PRIx64, job->profile.heap.damage_at);
    if (job->profile.heap.damage_at)
        tell((struct snapshot_reply){SNAPSHOT_NOTE}, place);
}

// `chain` is NULL if --why has failed, with `error` set.
static bool explain(struct job *job, struct chain *chain, struct error *error)
{
    const struct snapshot_request *request = &job->request;
    tell_notes(job);
    // Wait for memattach's answer, or the output could land in the middle of its own lines.
    tell((struct snapshot_reply){SNAPSHOT_MAY_PRINT}, "");
    recv(READER_CONTROL_FD, &(char){0}, 1, 0);
    bool explained =
        chain && (!request->list[0] || explain_list(&job->profile, request->list, stdout, error));
    if (explained && request->why[0])
        explain_why(&job->profile, chain, stdout);
    if ((fflush(stdout) != 0 || ferror(stdout)) && errno != EPIPE)
        return fail(error, "cannot write to standard output: %s", strerror(errno));
    return explained;
}

static bool run(struct job *job, struct snapshot_reply *reply, struct error *error)
{
    struct space *space = &job->core.space;
    if (!load(job, error))
        return false;
    space->on_progress = on_progress;
    space->progress_context = job;
    start_stage(job, "walking the heap");
    bool is_walked = heap_profile_init(&job->profile, space, error);
    if (job->profile.heap.damage.text[0] && job->request.may_retry && !space->failure) {
        reply->kind = SNAPSHOT_RETRY;
        return true;
    }
    if (!is_walked)
        return job->core.cut.text[0] ? fail(error, "its heap cannot be found: %s", job->core.cut.text)
                                     : false;
    start_stage(job, "following pointers");
    if (!heap_profile_scan(&job->profile, job->request.why[0], job->root, error))
        return false;
    AUTO(chain) chain = {0};
    bool has_chain = !job->request.why[0] || explain_choose(&chain, &job->profile, job->request.why, error);
    if (!space_check_reads(space, error))
        return false;
    // Neither the search for holders nor a pager may keep the program paused.
    tell((struct snapshot_reply){SNAPSHOT_RELEASE}, "");
    note_missing_files(&job->core);
    if (!job->request.why[0] && !job->request.list[0])
        heap_profile_drop_addresses(&job->profile);
    heap_profile_find_holders(&job->profile);
    int failure = snapshot_trace_write(&job->profile, &job->request, job->time_us, READER_OUTPUT_FD);
    if (failure)
        return fail(error, "the trace cannot be made: %s", strerror(failure));
    *reply = sum_up(job);
    return explain(job, has_chain ? &chain : NULL, error);
}

int snapshot_main(void)
{
    static struct job job;
    struct snapshot_reply reply = {SNAPSHOT_FAILED};
    struct error error;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    allow_many_descriptors(); // each module's file stays open
    if (recv(READER_CONTROL_FD, &job.request, sizeof job.request, 0) != sizeof job.request) {
        say("memattach starts this program; see memattach-snapshot(1)");
        return 2;
    }
    if (run(&job, &reply, &error))
        tell(reply, job.core.name);
    else
        tell((struct snapshot_reply){SNAPSHOT_FAILED}, error.text);
    // The tables are left to the kernel, which frees gigabytes faster than we would.
    return 0;
}
