// Blocks until another process connects, unlocks, posts or exits.
#include "sockets.h"
#include "timeouts.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <mqueue.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/sem.h>
#include <sys/stat.h>
#include <sys/wait.h>

static struct listener listener;
static int fd, holder, id, ends[2];
static pid_t child;
static struct {
    long type;
    char text[8];
} letter = {1, "letter"}, received;
static struct {
    atomic_int word;
    sem_t semaphore;
    pthread_mutex_t mutex;
    pthread_cond_t condition;
} * locks;

static void prepare_accept(void)
{
    listener = start_listening();
    set_socket_timeout(listener.fd, SO_RCVTIMEO);
}

static long in_accept(void)
{
    return CALL(accept, listener.fd, NULL, NULL) < 0 ? -1 : 0;
}

static long in_accept4(void)
{
    return CALL(accept4, listener.fd, NULL, NULL, SOCK_CLOEXEC) < 0 ? -1 : 0;
}

static void connect_once(void)
{
    connect_to(&listener);
}

static void prepare_connect(void)
{
    listener = start_listening();
    connect_once();
    CHECK(poll(&(struct pollfd){listener.fd, POLLIN, 0}, 1, -1) == 1);
    fd = stream_socket();
    set_socket_timeout(fd, SO_SNDTIMEO);
}

static long in_connect(void)
{
    return CALL(connect, fd, (struct sockaddr *)&listener.address, listener.length);
}

static void accept_once(void)
{
    CHECK(accept(listener.fd, NULL, NULL) >= 0);
}

static void prepare_fifo(void)
{
    CHECK(mkfifo("fifo", 0600) == 0);
}

static long in_open(void)
{
    return CALL(openat, AT_FDCWD, "fifo", O_RDONLY) < 0 ? -1 : 0;
}

static void open_for_writing(void)
{
    CHECK(open("fifo", O_WRONLY) >= 0);
}

static void prepare_pipe(void)
{
    CHECK(pipe(ends) == 0);
}

static void prepare_child(void)
{
    prepare_pipe();
    child = fork();
    CHECK(child >= 0);
    if (child == 0)
        _exit(read(ends[0], &(char){0}, 1) == 1 ? 7 : 1);
}

static void end_child(void)
{
    CHECK(write(ends[1], "x", 1) == 1);
}

static long in_wait4(void)
{
    int status = 0;
    return CALL(wait4, -1, &status, 0, NULL) == child ? status : -1;
}

static long in_waitid(void)
{
    siginfo_t info = {0};
    return CALL(waitid, P_ALL, 0, &info, WEXITED) == 0 && info.si_pid == child ? info.si_status : -1;
}

static long in_vfork(void)
{
    int status = 0;
    pid_t pid = vfork();
    if (pid == 0)
        _exit(read(ends[0], &(char){0}, 1) == 1 ? 7 : 1); // NOLINT(clang-analyzer-unix.Vfork)
    return waitpid(pid, &status, 0) == pid ? status : -1;
}

// These locks belong to the open file, so the peer can release them.
static void prepare_file_locks(void)
{
    holder = open("locked", O_RDWR | O_CREAT, 0600);
    fd = open("locked", O_RDWR);
    CHECK(flock(holder, LOCK_EX) == 0 && fcntl(holder, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0);
}

static long in_flock(void)
{
    return CALL(flock, fd, LOCK_EX);
}

static long in_fcntl(void)
{
    struct flock whole = {.l_type = F_WRLCK};
    return CALL(fcntl, fd, has("ofd") ? F_OFD_SETLKW : F_SETLKW, &whole);
}

static void unlock_file(void)
{
    CHECK(flock(holder, LOCK_UN) == 0 && fcntl(holder, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK}) == 0);
}

static void post_to_mq(void)
{
    CHECK(mq_send(fd, letter.text, sizeof letter.text, 0) == 0);
}

static void take_from_mq(void)
{
    CHECK(mq_receive(fd, received.text, sizeof received.text, NULL) > 0);
}

static void prepare_mq(void)
{
    char name[64];
    snprintf(name, sizeof name, "/memattach-test-%d", getpid());
    struct mq_attr one_letter = {.mq_maxmsg = 1, .mq_msgsize = sizeof letter.text};
    fd = mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0600, &one_letter);
    if (fd < 0)
        unsupported("mq_open");
    CHECK(mq_unlink(name) == 0);
    if (has("mq_send"))
        post_to_mq();
}

static long in_mq_receive(void)
{
    const struct timespec *end = deadline(CLOCK_REALTIME);
    if (!end && !inline_calls)
        return mq_receive(fd, received.text, sizeof received.text, NULL);
    return CALL(mq_timedreceive, fd, received.text, sizeof received.text, NULL, end);
}

static long in_mq_send(void)
{
    const struct timespec *end = deadline(CLOCK_REALTIME);
    if (!end && !inline_calls)
        return mq_send(fd, letter.text, sizeof letter.text, 0);
    return CALL(mq_timedsend, fd, letter.text, sizeof letter.text, 0, end);
}

static long describe_letter(long result)
{
    snprintf(details, sizeof details, "received \"%.8s\"", received.text);
    return result;
}

static void post_to_msg(void)
{
    CHECK(msgsnd(id, &letter, sizeof letter.text, 0) == 0);
}

static void take_from_msg(void)
{
    CHECK(msgrcv(id, &received, sizeof received.text, 0, 0) > 0);
}

// System V objects outlive a killed program, so the test is told how to remove them.
static void prepare_msg(void)
{
    struct msqid_ds queue;
    id = msgget(IPC_PRIVATE, 0600);
    CHECK(msgctl(id, IPC_STAT, &queue) == 0);
    dprintf(1, "ipcrm -q %d\n", id);
    queue.msg_qbytes = sizeof letter.text;
    CHECK(msgctl(id, IPC_SET, &queue) == 0);
    if (has("msgsnd"))
        post_to_msg();
}

static long in_msgrcv(void)
{
    return CALL(msgrcv, id, &received, sizeof received.text, 0, 0);
}

static long in_msgsnd(void)
{
    return CALL(msgsnd, id, &letter, sizeof letter.text, 0);
}

static void prepare_sem(void)
{
    id = semget(IPC_PRIVATE, 1, 0600);
    CHECK(id >= 0);
    dprintf(1, "ipcrm -s %d\n", id);
}

static long call_semop(const struct timespec *limit)
{
    struct sembuf down = {.sem_op = -1};
    return limit ? CALL(semtimedop, id, &down, 1, limit) : CALL(semop, id, &down, 1);
}

static long in_semop(void)
{
    return with_constant_timeout(call_semop);
}

static void raise_sem(void)
{
    CHECK(semop(id, &(struct sembuf){.sem_op = 1}, 1) == 0);
}

static void prepare_locks(void)
{
    pthread_mutexattr_t for_mutex;
    pthread_condattr_t for_condition;
    locks = shared_memory(sizeof *locks);
    pthread_mutexattr_init(&for_mutex);
    pthread_mutexattr_setpshared(&for_mutex, PTHREAD_PROCESS_SHARED);
    pthread_condattr_init(&for_condition);
    pthread_condattr_setpshared(&for_condition, PTHREAD_PROCESS_SHARED);
    CHECK(pthread_mutex_init(&locks->mutex, &for_mutex) == 0 && sem_init(&locks->semaphore, 1, 0) == 0);
    CHECK(pthread_cond_init(&locks->condition, &for_condition) == 0);
}

static long call_futex(const struct timespec *limit)
{
    return CALL_BY_NUMBER(SYS_futex, &locks->word, FUTEX_WAIT, 0, limit);
}

static long in_futex(void)
{
    return with_constant_timeout(call_futex);
}

// The word stays as it is: a wait that has just been restarted would otherwise fail with EAGAIN.
static void wake_futex(void)
{
    while (!has("expires") && syscall(SYS_futex, &locks->word, FUTEX_WAKE, 1) == 0)
        usleep(1000);
}

static long in_sem_wait(void)
{
    const struct timespec *end = deadline(CLOCK_REALTIME);
    return end ? sem_timedwait(&locks->semaphore, end) : sem_wait(&locks->semaphore);
}

static void post_semaphore(void)
{
    CHECK(sem_post(&locks->semaphore) == 0);
}

static long in_cond_wait(void)
{
    const struct timespec *end = deadline(CLOCK_REALTIME);
    CHECK(pthread_mutex_lock(&locks->mutex) == 0);
    return end ? pthread_cond_timedwait(&locks->condition, &locks->mutex, end)
               : pthread_cond_wait(&locks->condition, &locks->mutex);
}

static void signal_condition(void)
{
    CHECK(pthread_mutex_lock(&locks->mutex) == 0 && pthread_cond_signal(&locks->condition) == 0);
    CHECK(pthread_mutex_unlock(&locks->mutex) == 0);
}

// A child gets the filter and shares the descriptors, so that the program itself has no filter.
static void prepare_seccomp_listener(void)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getppid, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    int results[2];
    CHECK(pipe(ends) == 0 && pipe(results) == 0);
    if (syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0) == 0) {
        CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
        fd = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
                          &(struct sock_fprog){COUNT(code), code});
        CHECK(write(results[1], &fd, sizeof fd) == sizeof fd && read(ends[0], &(char){0}, 1) == 1);
        _exit(getppid() < 0);
    }
    CHECK(read(results[0], &fd, sizeof fd) == sizeof fd);
    if (fd < 0)
        unsupported("a seccomp listener");
}

static long in_ioctl(void)
{
    struct seccomp_notif notice = {0};
    return CALL(ioctl, fd, SECCOMP_IOCTL_NOTIF_RECV, &notice) == 0 ? notice.data.nr : -1;
}

int main(int argc, char **argv)
{
    static const struct state states[] = {
        {"accept", prepare_accept, in_accept, connect_once},
        {"accept4", prepare_accept, in_accept4, connect_once},
        {"connect", prepare_connect, in_connect, accept_once},
        {"open_fifo", prepare_fifo, in_open, open_for_writing},
        {"wait4", prepare_child, in_wait4, end_child},
        {"waitid", prepare_child, in_waitid, end_child},
        {"vfork", prepare_pipe, in_vfork, end_child},
        {"ioctl", prepare_seccomp_listener, in_ioctl, end_child},
        {"flock", prepare_file_locks, in_flock, unlock_file},
        {"fcntl", prepare_file_locks, in_fcntl, unlock_file},
        {"mq_receive", prepare_mq, in_mq_receive, post_to_mq, describe_letter},
        {"mq_send", prepare_mq, in_mq_send, take_from_mq},
        {"msgrcv", prepare_msg, in_msgrcv, post_to_msg, describe_letter},
        {"msgsnd", prepare_msg, in_msgsnd, take_from_msg},
        {"semop", prepare_sem, in_semop, raise_sem},
        {"futex", prepare_locks, in_futex, wake_futex},
        {"sem_wait", prepare_locks, in_sem_wait, post_semaphore},
        {"cond_wait", prepare_locks, in_cond_wait, signal_condition},
    };
    CHECK(argc > 1);
    return enter_state(argv, states, COUNT(states));
}
