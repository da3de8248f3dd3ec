"""The table of states in which memattach must not harm a program. tests/programs/harmless/state.h explains the words."""
import dataclasses
import itertools

HOUR = "timeout=3600000"
# With no timeout, with one that is never reached, and with one that is.
ANY_TIMEOUT = ("", HOUR, "expires")
STREAMS = ("unix", "tcp")


@dataclasses.dataclass
class Row:
    program: str
    words: list
    # Whether it sleeps in one call. If not, its result counts what went wrong.
    blocks: bool = True
    # What a refusal must say, where one is allowed. "{call}" stands for the name of the system call.
    refusal_if_alone: str = ""
    arrangements: tuple = ("alone", "inline", "beside_idle")
    # If set, only the first attach to a process matters, and it is tried on this many.
    processes: int = 0
    ends_while_recorded: bool = False

    @property
    def name(self):
        return "_".join(self.words).replace(HOUR, "hour")


def combinations(*choices):
    """Each choice is a string of words, or a tuple of such strings."""
    for combination in itertools.product(*((choice,) if isinstance(choice, str) else choice for choice in choices)):
        yield " ".join(combination).split()


def blocking(program, *choices, **fields):
    """A wait with no timeout that has moved nothing must be attached to, and so must an idle event loop."""
    for words in combinations(*choices):
        under_way = {"half", "submitting", "expires", HOUR, "vfork"} & set(words)
        may_refuse = under_way and not words[0].startswith("epoll")
        yield Row(program, words, refusal_if_alone="{call}" if may_refuse else "", **fields)


def running(program, *choices, **fields):
    return (Row(program, words, blocks=False, **fields) for words in combinations(*choices))


READS, WRITES = ("read", "readv", "preadv2"), ("write", "writev", "pwritev2")
SENDS, PROGRESS = ("send", "sendmsg", "sendmmsg"), ("", "half")
POLLS = ("poll", "ppoll", "select", "pselect", "epoll_wait", "epoll_pwait", "epoll_pwait2")
SLEEPS = ("nanosleep", "nanosleep_by_number", "clock_nanosleep", "clock_nanosleep_until")
THROUGH_LIBC = ("alone", "beside_idle")
EVERY_WAY = ("alone", "inline", "beside_idle", "alone no_perf", "beside_idle no_perf")

BLOCKING = [
    *blocking("transfers", READS, ("pipe", *STREAMS, "pty", "pty half")),
    *blocking("transfers", READS, STREAMS, ("expires", "lowat half")),
    *blocking("transfers", "read pty", PROGRESS, "expires"),
    *blocking("transfers", ("recv", "recvmsg"), STREAMS, ("", "waitall half"), ANY_TIMEOUT),
    *blocking("transfers", "recv", STREAMS, ("waitall", "lowat", "lowat half"), ("", "expires")),
    *blocking("transfers", "recvmmsg datagram", PROGRESS, ANY_TIMEOUT),
    *blocking("transfers", "splice", ("pipe", *STREAMS, "tcp expires")),
    *blocking("transfers", WRITES, ("pipe", *STREAMS, "pty"), PROGRESS),
    *blocking("transfers", (*SENDS, "sendfile", "splice_out"), STREAMS, PROGRESS),
    *blocking("transfers", ("write", "sendmsg"), STREAMS, PROGRESS, (HOUR, "expires")),
    *blocking("transfers", ("writev", "pwritev2", "send", "sendmmsg"), "unix", PROGRESS, "expires"),
    *blocking("transfers", ("sendfile", "splice_out"), "unix expires"),

    *blocking("events", (*POLLS, "sigtimedwait"), ANY_TIMEOUT),
    *blocking("events", ("io_getevents", "io_uring_enter", "io_uring_enter submitting"), PROGRESS, ANY_TIMEOUT),
    *blocking("events", ("eventfd", "timerfd", "signalfd", "inotify")),
    *blocking("events", SLEEPS, ("expires", f"{HOUR} interrupted")),
    *blocking("events", ("pause", "sigsuspend"), "interrupted"),

    *blocking("ipc", ("accept", "connect"), STREAMS, ANY_TIMEOUT),
    *blocking("ipc", ("accept4 tcp", "open_fifo", "wait4", "waitid", "flock", "fcntl", "fcntl ofd", "msgrcv", "msgsnd")),
    *blocking("ipc", "ioctl"),
    *blocking("ipc", ("mq_receive", "mq_send", "semop", "futex"), ANY_TIMEOUT),
    *blocking("ipc", ("sem_wait", "cond_wait"), ANY_TIMEOUT, arrangements=THROUGH_LIBC),
    *blocking("ipc", "vfork", arrangements=THROUGH_LIBC),

    # After SIGSTOP and SIGCONT, these go on in restart_syscall.
    *blocking("events", ("nanosleep", "nanosleep_by_number", "clock_nanosleep", "poll"), "expires continued"),
    *blocking("events", "poll continued"),
    *blocking("ipc", "futex", (HOUR, "expires"), "continued"),

    # Signals must still do what they did: interrupt, restart, or nothing at all.
    *blocking("transfers", ("read pipe", "write pipe half", "recv unix waitall half"), "interrupted"),
    *blocking("transfers", ("read pipe", "write pipe"), "restarted"),
    *blocking("events", ("epoll_wait", "epoll_pwait", "ppoll", "sigtimedwait"), ("", HOUR), "interrupted"),
    *blocking("events", "epoll_wait", ANY_TIMEOUT, "sigchld"),
    *blocking("transfers", "write pipe half sigchld"),

    *blocking("sequels", ("write_then_reset", "recv_then_reset"), "tcp half"),
    *(Row("sequels", words) for words in combinations("recvmsg_descriptor unix", PROGRESS)),
]
# A sample also meets a busy main thread, and a memattach that may not use perf events.
for row in BLOCKING[::4]:
    row.arrangements += ("alone no_perf",) if "expires" in row.words else ("alone no_perf", "beside_busy")

# Without pidfd_getfd, as before Linux 5.6, only the stopped thread can tell how its socket is set up.
for row in BLOCKING:
    if row.name in {"read_unix", "recv_tcp_expires", "read_unix_lowat_half", "accept_tcp", "accept_unix_expires",
                    "read_pty_half", "write_tcp_half_expires"}:
        row.arrangements += ("alone no_getfd",)

RUNNING = [
    *running("loops", ("getrandom", "reads urandom", "reads zero", "writes"), arrangements=EVERY_WAY),
    *running("loops", ("timer_loop", "timer_loop sigchld", "request_loop"), arrangements=EVERY_WAY),
    *running("loops", ("malloc", "often_in_handler"), arrangements=(*THROUGH_LIBC, "alone no_perf")),
    *running("loops", "in_handler", arrangements=("beside_idle", "alone"), refusal_if_alone="signal handler"),
    *running("sequels", "cancelled_wait", ("", "recv"), arrangements=("alone",)),
    *running("sequels", "recvmsg_loop", (*STREAMS, f"unix many {HOUR}", "unix descriptors"), arrangements=("alone",)),
    *running("sequels", "datagrams", arrangements=("alone no_getfd",)),
    *running("loader", "dlopen_loop", arrangements=THROUGH_LIBC),
    *running("loader", "fork_loop", arrangements=("beside_idle", "alone"), processes=24),
    *running("loader", "phdr_callback", arrangements=("alone",), processes=40),
    *running("loader", "dlerror", ("", "fetched"), arrangements=("alone",)),
    *(Row("near_limit", [limit], blocks=False, refusal_if_alone=limit, arrangements=("alone",), ends_while_recorded=True)
      for limit in ("RLIMIT_AS", "RLIMIT_MEMLOCK", "RLIMIT_NOFILE")),
    *running("near_limit", "RLIMIT_NOFILE usual", arrangements=THROUGH_LIBC, ends_while_recorded=True),
]
