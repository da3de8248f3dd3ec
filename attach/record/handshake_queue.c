#include "attach/record/handshake_queue.h"

#include "attach/base/signals.h"
#include "attach/record/handshake/handshake.h"
#include "attach/record/headroom.h"
#include "share/util/units.h"

enum {
    // More would be no faster. The descriptors in flight also count against the limit of the user's programs.
    SESSIONS_AT_ONCE = 16,
    // Readers that start take the processors from the children that wait for us.
    LATE_READERS_AT_ONCE = 4,
    // Beyond this many children without a reader, new ones wait. The kernel walks 2,048 robust futexes at
    // most.
    MOST_AHEAD = 1024,
    // After this long, a child's reader no longer yields to new children.
    LONGEST_AHEAD_US = 3000000,
    MOST_ARRIVALS_AT_ONCE = 1024,
    REMIND_EVERY_US = 200000,
    // After this long in one stage, a handshake keeps neither its program nor others waiting.
    STAGE_TIMEOUT_US = 5000000,
};

static bool takes_a_place(const struct handshake *handshake)
{
    return handshake->recording && handshake->stage != AHEAD_OF_READER &&
           !handshake_is_overdue(handshake, STAGE_TIMEOUT_US);
}

static void take_arrival(struct recording_set *set, const struct peer *peer)
{
    struct handshake *handshake = handshake_new(set, peer);
    vector_for_each(earlier, &set->handshakes) {
        if ((*earlier)->stage == AWAITS_START && (*earlier)->peer.pid == peer->pid)
            handshake_release(set, *earlier);
    }
    vector_push(&set->handshakes, handshake);
}

static void take_arrivals(struct recording_set *set, struct listener *listener)
{
    struct peer peer;
    for (int i = 0; i < MOST_ARRIVALS_AT_ONCE && listener_next_peer(listener, &peer); i++) {
        listener_send_turn(listener, &peer, false);
        take_arrival(set, &peer);
    }
}

static void forget_done(struct recording_set *set)
{
    size_t kept = 0;
    vector_for_each(handshake, &set->handshakes) {
        if ((*handshake)->stage == DONE)
            free(*handshake);
        else
            set->handshakes.items[kept++] = *handshake;
    }
    set->handshakes.count = kept;
}

void handshake_queue_watch(const struct recording_set *set, const struct listener *listener,
                           poll_list *watched)
{
    listener_watch(listener, watched);
    vector_for_each(handshake, &set->handshakes) {
        if ((*handshake)->stage == AWAITS_SESSION || (*handshake)->stage == AWAITS_EXEC)
            vector_push(watched, (struct pollfd){(*handshake)->peer.socket, POLLIN});
        else if ((*handshake)->stage == AWAITS_READER)
            vector_push(watched, (struct pollfd){(*handshake)->recording->control, POLLIN});
    }
}

void handshake_queue_remind(struct recording_set *set, struct listener *listener)
{
    if (monotonic_us() < set->next_reminder_us)
        return;
    set->next_reminder_us = monotonic_us() + REMIND_EVERY_US;
    take_arrivals(set, listener);
    vector_for_each(each, &set->handshakes) {
        const struct handshake *handshake = *each;
        image_beat(&handshake->offer.image);
        if (handshake->recording)
            signals_wake_child(handshake->recording->reader);
        if (handshake->stage == QUEUED || (takes_a_place(handshake) && !handshake_has_gone_on(handshake)))
            listener_send_turn(listener, &handshake->peer, false);
    }
}

struct load {
    size_t places, ahead, late_readers;
    struct handshake *first_ahead;
};

static struct load load_of(const struct recording_set *set)
{
    struct load load = {0};
    vector_for_each(each, &set->handshakes) {
        struct handshake *handshake = *each;
        load.places += takes_a_place(handshake);
        load.late_readers += takes_a_place(handshake) && handshake_has_gone_on(handshake);
        if (handshake->stage == AHEAD_OF_READER && !load.ahead++)
            load.first_ahead = handshake;
    }
    return load;
}

// A child that would be refused waits instead, if the readers that are still to start may make room.
static bool has_place(const struct recording_set *set, const struct handshake *handshake, struct load *load)
{
    struct error ignored;
    if (!handshake_wants_session(handshake))
        return true;
    if (load->places < SESSIONS_AT_ONCE && load->ahead && handshake->is_child &&
        (load->ahead >= MOST_AHEAD || !headroom_check(set->recordings.count, &ignored)))
        load->places = SESSIONS_AT_ONCE;
    return load->places < SESSIONS_AT_ONCE;
}

// Starts one reader at most, so that new children are answered in between.
static void start_late_reader(struct recording_set *set, bool has_new_children)
{
    struct load load = load_of(set);
    set->has_work = load.ahead && load.late_readers < LATE_READERS_AT_ONCE &&
                    (!has_new_children || handshake_is_overdue(load.first_ahead, LONGEST_AHEAD_US));
    if (set->has_work)
        handshake_start_reader(set, load.first_ahead);
}

// Handshakes may arrive during the loops, which moves the vector.
void handshake_queue_serve(struct recording_set *set, struct listener *listener)
{
    bool has_new_children = false;
    for (size_t i = 0; i < set->handshakes.count; i++)
        handshake_go_on(set, set->handshakes.items[i]);
    struct load load = load_of(set);
    take_arrivals(set, listener);
    for (size_t i = 0, count = set->handshakes.count; i < count; i++) {
        struct handshake *handshake = set->handshakes.items[i];
        handshake_queue_remind(set, listener);
        if (handshake->stage == AWAITS_START) {
            handshake_await_start(set, handshake);
        } else if (handshake->stage == QUEUED && has_place(set, handshake, &load)) {
            handshake_take_turn(set, listener, handshake);
            load.places += takes_a_place(handshake);
        }
        has_new_children |= handshake->stage == AWAITS_SESSION && takes_a_place(handshake);
    }
    start_late_reader(set, has_new_children);
    forget_done(set);
}

bool handshake_queue_has(const struct recording_set *set, pid_t pid)
{
    vector_for_each(handshake, &set->handshakes) {
        if ((*handshake)->peer.pid == pid && (*handshake)->stage != DONE)
            return true;
    }
    return false;
}

void handshake_queue_tidy(const struct recording_set *set, struct listener *listener)
{
    AUTO_FREE thread_list processes = {0};
    if (!listener_has_deserted(listener))
        return;
    vector_for_each(handshake, &set->handshakes)
        vector_push(&processes, (*handshake)->peer.pid);
    vector_for_each(recording, &set->recordings) {
        // A child that has yet to ask may be the only one there.
        if ((*recording)->owes_finish)
            return;
        vector_push(&processes, (*recording)->target.pid);
    }
    listener_close_deserted(listener, &processes);
}

// A library that is applying its patches must not be unhooked meanwhile.
void handshake_queue_close(struct recording_set *set, struct listener *listener)
{
    enum { RETRY_US = 1000 };
    take_arrivals(set, listener);
    listener_deinit(listener);
    vector_for_each(handshake, &set->handshakes) {
        if ((*handshake)->stage != DONE && !(*handshake)->recording &&
            ((*handshake)->stage != QUEUED || handshake_is_still_waiting(set, *handshake)))
            handshake_release(set, *handshake);
    }
    for (forget_done(set); set->handshakes.count; forget_done(set)) {
        sleep_us(RETRY_US);
        vector_for_each(handshake, &set->handshakes) {
            image_beat(&(*handshake)->offer.image);
            signals_wake_child((*handshake)->recording->reader);
            handshake_go_on(set, *handshake);
            if ((*handshake)->stage != DONE && (*handshake)->stage != AHEAD_OF_READER &&
                !takes_a_place(*handshake))
                handshake_release(set, *handshake);
        }
        start_late_reader(set, false);
    }
    vector_deinit(&set->handshakes);
}
