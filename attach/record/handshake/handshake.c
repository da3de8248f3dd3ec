#include "attach/record/handshake/handshake.h"

#include "attach/base/console.h"
#include "attach/process/program_check.h"
#include "attach/record/headroom.h"
#include "attach/record/summary.h"
#include "share/util/units.h"

#include <signal.h>
#include <string.h>

// After an exec that we agreed to follow, the loader may still ignore the library.
enum { START_TIMEOUT_US = 10000000 };

static void enter(struct handshake *handshake, enum stage stage)
{
    handshake->stage = stage;
    handshake->since_us = monotonic_us();
}

bool handshake_is_overdue(const struct handshake *handshake, uint64_t timeout_us)
{
    return monotonic_us() - handshake->since_us > timeout_us;
}

static struct recording *origin_of(const struct recording_set *set, const struct handshake *handshake)
{
    return recording_set_numbered(set, handshake->peer.origin);
}

void handshake_release(const struct recording_set *set, struct handshake *handshake)
{
    struct recording *parent = handshake->is_child ? origin_of(set, handshake) : NULL;
    if (parent)
        parent->children_in_handshake--;
    if (handshake->recording)
        handshake->recording->is_in_handshake = false;
    handshake->recording = NULL;
    handshake->stage = DONE;
    channel_deinit(&handshake->offer.channel);
    image_deinit(&handshake->offer.image);
    close_fd_at(&handshake->peer.socket);
}

struct handshake *handshake_new(struct recording_set *set, const struct peer *peer)
{
    struct handshake *handshake = must_calloc(1, sizeof *handshake);
    struct recording *origin = recording_set_numbered(set, peer->origin);
    handshake->peer = *peer;
    handshake->offer.channel = (struct channel){-1, -1};
    handshake->offer.image.program = -1;
    handshake->is_child = !origin || origin->target.pid != peer->pid;
    enter(handshake, QUEUED);
    id_map_add(&set->known_pids, (uint64_t)peer->pid);
    set->child_requests += handshake->is_child;
    if (origin && handshake->is_child) {
        origin->children_in_handshake++;
        origin->missed.arrived_forks += peer->request.kind == REQUEST_FORK;
    }
    return handshake;
}

// The process goes on unrecorded, without the session that it asked for.
static void abandon(struct recording_set *set, struct handshake *handshake, const struct error *error)
{
    struct recording *origin = origin_of(set, handshake);
    struct recording *recording = handshake->is_child ? handshake->recording : origin;
    if (!recording_set_is_watch(set))
        console_say("cannot record %d: %s", handshake->peer.pid, error->text);
    set->failed = true;
    if (handshake->is_child)
        recording_set_miss_child(set, origin);
    if (recording)
        recording_finish_at_exec(recording);
    handshake_release(set, handshake);
}

static void refuse(struct recording_set *set, struct handshake *handshake, const struct error *error)
{
    pid_t pid = handshake->peer.pid;
    const struct recording *origin = handshake->is_child ? NULL : origin_of(set, handshake);
    // Under run, the program was started only to be recorded, and none of its own code has run yet.
    bool is_first = origin && origin->state == RECORDING_WAITING && pid == set->program;
    if (is_first)
        set->is_refused = kill(pid, SIGKILL) == 0;
    if (is_first || handshake_has_gone_on(handshake) || proc_live_thread(pid)) {
        abandon(set, handshake, error);
        return;
    }
    // It was killed during its handshake, so nothing is missed.
    if (handshake->is_child && handshake->recording)
        recording_finish(handshake->recording, END_EXITED, 0);
    handshake_release(set, handshake);
}

// Returns the recording that this peer starts, or continues after an exec.
static struct recording *recording_for(struct recording_set *set, const struct handshake *handshake,
                                       struct error *error)
{
    struct recording *recording = handshake->is_child ? NULL : origin_of(set, handshake);
    struct target target;
    if ((!recording && !headroom_check(set->recordings.count, error)) ||
        !target_init(&target, handshake->peer.pid, false, error))
        return NULL;
    if (recording) {
        recording_replace_target(recording, &target);
    } else if ((recording = recording_new(set->setup, &target, error))) {
        const struct recording *parent = origin_of(set, handshake);
        recording->is_descendant = true;
        recording->timeout_us = DESCENDANT_TIMEOUT_US;
        stpcpy(recording->parents_name, parent ? parent->target.name : target.name);
        // Readers answer in any order, and the traces of one pid are numbered in that of their processes.
        output_choose_name(&recording->output);
        vector_push(&set->recordings, recording);
    }
    return recording;
}

static void offer_session(struct recording_set *set, struct listener *listener, struct handshake *handshake)
{
    struct error error;
    struct recording *recording = handshake->recording = recording_for(set, handshake, &error);
    if (recording)
        recording->is_in_handshake = true;
    if (recording &&
        (handshake->peer.request.kind == REQUEST_FORK ||
         recording_spawn_reader(recording, set->setup, &error)) &&
        handshake_offer_session(&handshake->peer, listener, recording, set->setup, &handshake->offer, &error))
        enter(handshake, AWAITS_SESSION);
    else
        refuse(set, handshake, &error);
}

// The library counts the loss, since only it sees whether the exec succeeds. A recorded process's message
// waits for that too.
static void decline_exec(const struct recording_set *set, struct handshake *handshake,
                         const struct error *error)
{
    const struct peer *peer = &handshake->peer;
    struct recording *recording = handshake->is_child ? NULL : origin_of(set, handshake);
    char *text =
        must_asprintf("%s: %s", *peer->request.path ? peer->request.path : "its next program", error->text);
    if (recording) {
        free(recording->refused_exec);
        recording->refused_exec = text;
        recording->refused_exec_us = monotonic_us();
    } else {
        // The kernel most likely refuses an unknown file too, and the child then tries a shell.
        if (error->code != PROGRAM_IS_UNKNOWN && !recording_set_is_watch(set) && proc_live_thread(peer->pid))
            console_say("cannot follow %d into %s", peer->pid, text);
        free(text);
    }
    handshake_release(set, handshake);
}

static void answer(struct recording_set *set, struct listener *listener, struct handshake *handshake,
                   struct recording *recording)
{
    struct peer *peer = &handshake->peer;
    struct error problem = {""};
    listener_send_turn(listener, peer, true);
    switch (peer->request.kind) {
    case REQUEST_START:
    case REQUEST_FORK:
        offer_session(set, listener, handshake);
        return;
    case REQUEST_EXEC:
        if (handshake_answer_exec(peer, set->setup, &problem))
            enter(handshake, AWAITS_EXEC);
        else
            decline_exec(set, handshake, &problem);
        return;
    case REQUEST_HOOKS:
        if (recording)
            handshake_answer_hooks(peer, &recording->target, &set->setup->options, &problem);
        if (problem.text[0])
            console_say("in %d, %s", peer->pid, problem.text);
        break;
    case REQUEST_SCAN:
        if (recording)
            vector_push(&recording->exiting_threads, take_fd(&peer->socket));
        break;
    case REQUEST_MOVED:
        handshake_answer_move(peer, listener);
        break;
    default:
        break;
    }
    handshake_release(set, handshake);
}

bool handshake_is_still_waiting(struct recording_set *set, struct handshake *handshake)
{
    struct error error = {""};
    enum handshake_result result = handshake_take_result(&handshake->peer, &error);
    if (result == RESULT_GIVEN_UP && handshake_wants_session(handshake))
        abandon(set, handshake, &error);
    else if (result == RESULT_GIVEN_UP && handshake->peer.request.kind == REQUEST_EXEC)
        decline_exec(set, handshake, &error);
    else if (result != RESULT_NONE_YET)
        handshake_release(set, handshake);
    return result == RESULT_NONE_YET;
}

static bool is_admitted(struct recording_set *set, struct handshake *handshake)
{
    struct recording *origin = origin_of(set, handshake);
    enum admission admission =
        set->watcher.admit ? set->watcher.admit(set->watcher.context, &handshake->peer, origin) : ADMITTED;
    if (admission == ADMITTED)
        return true;
    // The library counts a child whose exec is not followed.
    if (handshake->peer.request.kind == REQUEST_FORK)
        recording_set_miss_child(set, origin);
    else if (!handshake->is_child)
        origin->ends_at_exec = true;
    else if (origin && admission == NOT_WANTED)
        origin->missed.unwanted_children++;
    handshake_release(set, handshake);
    return false;
}

void handshake_take_turn(struct recording_set *set, struct listener *listener, struct handshake *handshake)
{
    struct recording *recording = handshake->is_child ? NULL : origin_of(set, handshake);
    // A process may have stopped waiting for its reader, and sent its next request.
    if (recording && recording->is_in_handshake)
        return;
    if (handshake->is_child ? !set->setup->options.follow_forks
                            : !recording || recording->state == RECORDING_FINISHING || recording->was_scanned)
        handshake_release(set, handshake);
    else if (handshake_is_still_waiting(set, handshake) && is_admitted(set, handshake))
        answer(set, listener, handshake, recording);
}

void handshake_start_reader(struct recording_set *set, struct handshake *handshake)
{
    struct error error;
    if (!recording_spawn_reader(handshake->recording, set->setup, &error)) {
        abandon(set, handshake, &error);
        return;
    }
    // If the reader has ended, the next stage finds out why.
    recording_hand_over(handshake->recording, &handshake->offer.image, &handshake->offer.channel, &error);
    control_send(handshake->recording->control, &(struct control_message){CONTROL_BEGIN});
    enter(handshake, AWAITS_READER);
}

static void await_session(struct recording_set *set, struct handshake *handshake)
{
    struct error error;
    enum handshake_result result = handshake_take_result(&handshake->peer, &error);
    if (result == RESULT_NONE_YET)
        return;
    if (result == RESULT_GIVEN_UP) {
        abandon(set, handshake, &error);
    } else if (result == RESULT_SUCCESS && handshake->offer.image.stand_in) {
        close_fd_at(&handshake->peer.socket);
        enter(handshake, AHEAD_OF_READER);
    } else if (result == RESULT_SUCCESS) {
        handshake_start_reader(set, handshake);
    } else {
        refuse(set, handshake, &error);
    }
}

static void activate(struct recording_set *set, struct handshake *handshake)
{
    struct recording *recording = handshake->recording;
    const struct target *target = &recording->target;
    if (recording->state == RECORDING_WAITING && recording_set_is_watch(set))
        set->watcher.note_start(set->watcher.context, recording);
    if (handshake->offer.warning.text[0] && (recording->is_announced || !recording_set_is_watch(set)))
        console_say("in %d, %s", target->pid, handshake->offer.warning.text);
    if (recording->state == RECORDING_WAITING && !recording_set_is_watch(set))
        summary_announce(recording, &set->setup->options);
    else if (recording->state != RECORDING_WAITING && !recording->is_descendant &&
             !recording->is_started_by_us)
        console_say("followed %d into %s", target->pid, target->name);
    recording->state = MAXIMUM(recording->state, RECORDING_ACTIVE);
    handshake_release(set, handshake);
}

static void await_reader(struct recording_set *set, struct handshake *handshake)
{
    struct recording *recording = handshake->recording;
    struct error error;
    while (recording->control >= 0 && poll(&(struct pollfd){recording->control, POLLIN}, 1, 0) == 1) {
        struct control_message message = recording_receive(recording);
        if (message.kind != CONTROL_ANSWER)
            continue;
        if ((!message.command[0] || fail(&error, "%s", message.command)) &&
            output_publish(&recording->output, &error))
            activate(set, handshake);
        else
            refuse(set, handshake, &error);
        return;
    }
    if (recording->control >= 0)
        return;
    if (recording->reason == END_WRITE_FAILED)
        output_cannot_write(&recording->output, (int)recording->detail, &error);
    else
        error_set(&error, "the reader has ended");
    abandon(set, handshake, &error);
}

static void await_exec(const struct recording_set *set, struct handshake *handshake)
{
    struct error error = {""};
    enum handshake_result result = handshake_take_result(&handshake->peer, &error);
    if (result == RESULT_SUCCESS && handshake->is_child) {
        close_fd_at(&handshake->peer.socket);
        enter(handshake, AWAITS_START);
    } else if (result == RESULT_FAILURE || result == RESULT_GIVEN_UP) {
        decline_exec(set, handshake, &error);
    } else if (result != RESULT_NONE_YET) {
        handshake_release(set, handshake);
    }
}

// If the child has ended, its exec or its loader has failed.
void handshake_await_start(struct recording_set *set, struct handshake *handshake)
{
    struct error error;
    if (!proc_live_thread(handshake->peer.pid)) {
        handshake_release(set, handshake);
    } else if (handshake_is_overdue(handshake, START_TIMEOUT_US)) {
        error_set(&error, "the tracking library has not started in %s", handshake->peer.request.path);
        abandon(set, handshake, &error);
    }
}

void handshake_go_on(struct recording_set *set, struct handshake *handshake)
{
    if (handshake->stage == AWAITS_SESSION)
        await_session(set, handshake);
    if (handshake->stage == AWAITS_READER)
        await_reader(set, handshake);
    else if (handshake->stage == AWAITS_EXEC)
        await_exec(set, handshake);
}
