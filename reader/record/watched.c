#include "reader/record/watched.h"

#include <sys/signalfd.h>

static sigset_t request_signal(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, COARSENING_SIGNAL);
    return set;
}

void watched_block_requests(void)
{
    sigset_t set = request_signal();
    sigprocmask(SIG_BLOCK, &set, NULL);
}

struct watched *watched_new(struct trace_writer *trace, const struct control_message *message, int folder)
{
    AUTO_FREE char *file = must_strndup(message->command, strcspn(message->command, "/"));
    struct folder_name name;
    if (trace->track || trace->service || !strchr(message->command, '/') || !folder_name_parse(file, &name)) {
        close(folder);
        return NULL;
    }
    struct watched *watched = must_calloc(1, sizeof *watched);
    sigset_t set = request_signal();
    watched->requests = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
    trace->service = must_strdup(strchr(message->command, '/') + 1);
    live_trace_init(&watched->live, &trace->file, folder, &name, message->keep_bytes);
    return watched;
}

void watched_free(struct watched *watched)
{
    if (!watched)
        return;
    live_trace_deinit(&watched->live);
    close_fd_at(&watched->requests);
    free(watched);
}

void watched_take_request(struct watched *watched)
{
    struct signalfd_siginfo signal;
    if (read(watched->requests, &signal, sizeof signal) != sizeof signal || signal.ssi_code != SI_QUEUE)
        return;
    watched->has_request = true;
    watched->request = (unsigned)signal.ssi_int;
    watched->requester = (pid_t)signal.ssi_pid;
}

bool watched_advance(struct watched *watched)
{
    if (watched->has_request && watched->live.state == LIVE_IDLE) {
        watched->has_request = false;
        live_trace_coarsen(&watched->live, watched->request, watched->requester);
    }
    return watched->has_request && watched->live.state == LIVE_REWRITTEN;
}

void watched_after_chunk(struct watched *watched, struct trace_writer *trace)
{
    struct sums *sums[MAX_SOURCES];
    if (watched->live.state != LIVE_REWRITTEN)
        return;
    events_list_sums(&trace->events, sums);
    live_trace_join_chunks(&watched->live, sums, &trace->chunk_count);
}
