#include "preload/control/children.h"

#include "preload/control/handshake.h"
#include "preload/control/lifecycle.h"
#include "preload/events/notes.h"
#include "preload/events/thread.h"
#include "preload/hooks/exec.h"
#include "preload/hooks/namespaces.h"
#include "preload/hooks/requests.h"
#include "preload/hooks/sandboxing.h"

#include <linux/sched.h>
#include <string.h>

static void count_fork(const struct thread_state *self, int32_t change)
{
    process_count_add(atomic_load(&recording.session_id),
                      self->fork == FORKING_FOLLOWED ? COUNT_FOLLOWED_FORKS : COUNT_UNRECORDED_CHILDREN,
                      change);
}

// The decision is made before the fork, because the child finds `recording` zeroed.
static void before_fork(void)
{
    recording_notice_fork();
    struct thread_state *self = thread_self();
    if (!self)
        return;
    // If the thread is busy, a signal handler is forking, and may return into a hook that uses the session.
    bool is_wanted = recording_is_on() && recording.follows_forks && !self->busy;
    const char *forbidden = is_wanted ? sandbox_forbidden_call(TO_ASK | TO_RECORD) : NULL;
    // The child inherits what a thread's first recorded call sets up in its state.
    struct recorder *recorder = is_wanted && !forbidden ? thread_enter(THIS_FRAME()) : NULL;
    if (recorder)
        thread_leave(recorder);
    self->fork = is_wanted && !forbidden ? FORKING_FOLLOWED : FORKING_UNFOLLOWED;
    count_fork(self, 1);
    if (forbidden)
        enter_and_record_forbidden("children are not followed", forbidden);
}

static void after_fork_in_parent(void)
{
    struct thread_state *self = thread_table_find();
    if (self)
        self->fork = NOT_FORKING;
}

// `address` is NULL unless the child has another than its parent.
static void leave_parents_session(const char *address, bool may_allocate)
{
    struct thread_state *self = thread_table_find_forked();
    struct session *session = current_session;
    bool follow = self && self->fork == FORKING_FOLLOWED;
    atomic_store(&after_unseen_fork, NULL);
    if (self)
        self->fork = NOT_FORKING;
    if (!session || (self && self->busy) || library_interface.is_unhooked)
        return;
    char kept[HANDSHAKE_ADDRESS_SIZE];
    memcpy(kept, address ? address : session->settings.handshake_address, sizeof kept);
    long fd = follow
                  ? request_send(kept, &(struct library_request){REQUEST_FORK,
                                                                 .subject = session->settings.loader_debug})
                  : -1;
    // Once it has the request, memattach counts a child that it does not record.
    if (follow && fd < 0) {
        atomic_fetch_add(&session->channel.header->process_counts[COUNT_UNRECORDED_CHILDREN], 1);
        atomic_fetch_sub(&session->channel.header->process_counts[COUNT_FOLLOWED_FORKS], 1);
    }
    lifecycle_end();
    if (fd >= 0)
        handshake_run(fd, kept, REQUEST_FORK, may_allocate);
}

static void after_fork_in_child(void)
{
    leave_parents_session(NULL, true);
}

// The stack that the program has given a child may be too small for a handshake.
static void call_on_large_stack(void (*function)(void *), void *argument)
{
    enum { STACK_SIZE = 64 << 10 };
    char *stack = map_private(STACK_SIZE);
    if (stack)
        platform_call_on_stack(function, argument, stack + STACK_SIZE);
    else
        function(argument);
    unmap(stack, STACK_SIZE);
}

// Another thread may have held malloc's locks, which only fork releases in the child.
static void leave_without_allocating(void *address)
{
    leave_parents_session(address, false);
}

// Does in the child what before_fork could not. Only a thread that is in no hook may free the session.
static void after_unseen_fork_in_child(void)
{
    const struct thread_state *known = thread_table_find();
    if ((known && known->busy) || thread_table_find_forked() || !atomic_exchange(&after_unseen_fork, NULL))
        return;
    struct session *session = session_inherited();
    if (!session)
        return;
    bool is_wanted = session->settings.follow_forks && !sandbox_forbidden_call(TO_ASK | TO_RECORD);
    struct thread_state *self = is_wanted ? thread_table_claim(session->pid) : NULL;
    atomic_fetch_add(
        &session->channel.header->process_counts[self ? COUNT_FOLLOWED_FORKS : COUNT_UNRECORDED_CHILDREN], 1);
    if (!self)
        return;
    // The child may share its parent's descriptors.
    session->channel.pipe_closed = true;
    self->fork = FORKING_FOLLOWED;
    call_on_large_stack(leave_without_allocating, NULL);
}

int children_watch_forks(void)
{
    unseen_fork_handler = after_unseen_fork_in_child;
    return libc.on_fork(before_fork, after_fork_in_parent, after_fork_in_child);
}

// A child that is made without the fork handlers.
struct raw_child {
    struct session_view view;
    long socket; // for request_move, or -1
    bool shares_memory;
    int (*function)(void *); // the last two are clone's arguments
    void *argument;
};

// Returns false if the call is to be left alone.
static bool raw_child_init(struct raw_child *child, uint64_t flags, bool can_run_our_code)
{
    if (flags & CLONE_THREAD)
        return false;
    recording_notice_fork();
    if (!session_view_init(&child->view))
        return false;
    child->shares_memory = flags & CLONE_VM;
    if (child->shares_memory) {
        process_count_add(child->view.id, COUNT_IDLE_CHILDREN, 1);
        // Only a child for which the parent waits can use the parent's stack and thread state.
        bool is_followed = child->view.follows_forks && can_run_our_code && flags & CLONE_VFORK;
        child->socket = is_followed ? namespaces_connect(&child->view, flags & ~(uint64_t)CLONE_NEWUSER) : -1;
        return child->socket >= 0;
    }
    // A child that shares the descriptors would close its parent's pipe.
    if (!can_run_our_code || flags & (CLONE_FILES | CLONE_SETTLS) || system_is_in_vfork_child()) {
        process_count_add(child->view.id, COUNT_UNRECORDED_CHILDREN, 1);
        // This child would pass for one that no hook has seen, so from now on only memattach notices those.
        atomic_store(&after_unseen_fork, NULL);
        return false;
    }
    before_fork();
    child->socket = child->view.follows_forks ? namespaces_connect(&child->view, flags) : -1;
    return true;
}

static void raw_child_start(void *context)
{
    struct raw_child *child = context;
    if (child->socket >= 0) {
        request_move(child->socket, child->view.address);
        SYSCALL(close, child->socket);
    }
    if (!child->shares_memory)
        leave_without_allocating(child->view.address);
}

static void take_back_count(void)
{
    const struct thread_state *self = thread_table_find();
    if (self && self->fork != NOT_FORKING)
        count_fork(self, -1);
}

static void raw_child_deinit(const struct raw_child *child, bool has_failed)
{
    if (child->socket >= 0)
        SYSCALL(close, child->socket);
    if (has_failed)
        take_back_count();
    after_fork_in_parent();
}

// This serves the calls that return in the child too, as fork does.
static void fork_by(struct call *call, uint64_t flags, bool has_own_stack)
{
    struct raw_child child;
    if (!raw_child_init(&child, flags, !has_own_stack && !(flags & CLONE_VM)))
        return;
    int result = (int)call_original(call);
    if (result == 0)
        raw_child_start(&child);
    else
        raw_child_deinit(&child, result < 0);
}

void hook_raw_fork(struct call *call)
{
    const struct thread_state *self = thread_table_find();
    // fork calls _Fork, and does not tell its handlers of a failure.
    if (!self || self->fork == NOT_FORKING)
        fork_by(call, 0, false);
    else if ((int)call_original(call) < 0)
        take_back_count();
}

static int start_cloned(void *context)
{
    struct raw_child child = *(struct raw_child *)context;
    call_on_large_stack(raw_child_start, &child);
    return child.function(child.argument);
}

void hook_clone(struct call *call)
{
    enum { FUNCTION, STACK, FLAGS, ARGUMENT };
    // The child's stack may lie right below the caller's frame, where this hook's frames are.
    enum { NEAR = 16 << 10 };
    struct raw_child child = {.function = (int (*)(void *))call->arguments[FUNCTION],
                              .argument = (void *)call->arguments[ARGUMENT]};
    bool overlaps = (uintptr_t)call->stack_arguments - call->arguments[STACK] - 1 < NEAR;
    if (!child.function || !raw_child_init(&child, (uint32_t)call->arguments[FLAGS], !overlaps))
        return;
    call_set_argument(call, FUNCTION, (uintptr_t)start_cloned);
    call_set_argument(call, ARGUMENT, (uintptr_t)&child);
    raw_child_deinit(&child, (int)call_original(call) < 0);
}

static void watch_clone3(struct call *call)
{
    struct clone_args arguments;
    if (recording_is_on() && read_if_mapped(&arguments, call->arguments[1], CLONE_ARGS_SIZE_VER0))
        fork_by(call, arguments.flags, arguments.stack != 0);
}

void hook_any_syscall(struct call *call)
{
    switch ((int)call->arguments[0]) {
    case PLATFORM_FORK_CALL:
        fork_by(call, 0, false);
        break;
    case SYS_clone:
        fork_by(call, (uint32_t)call->arguments[1], call->arguments[2] != 0);
        break;
    case SYS_clone3:
        watch_clone3(call);
        break;
    case SYS_execve:
    case SYS_execveat:
        exec_by_syscall(call);
        break;
    case SYS_unshare:
        namespaces_unshare(call, call->arguments[1]);
        break;
    case SYS_setns:
        namespaces_enter(call, (int)call->arguments[2]);
        break;
    default:
        hook_syscall(call);
    }
}
