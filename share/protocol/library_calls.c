#include "share/protocol/library_calls.h"

#include "machine.h"
#include "share/util/compiler.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

#define CALL(name) #name, SYS_##name

enum { FD = 63, SIZE = 4096, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS, WRITABLE = PROT_READ | PROT_WRITE };

const struct library_call library_calls[] = {
    {CALL(socket), TO_ASK, 0, {AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC}},
    {CALL(connect), TO_ASK, 0, {FD}},
    {CALL(setsockopt), TO_ASK, 0, {FD, SOL_SOCKET, SO_RCVTIMEO}},
    {CALL(setsockopt), TO_ASK, 0, {FD, SOL_SOCKET, SO_SNDTIMEO}},
    {CALL(getsockopt), TO_ASK, 0, {FD, SOL_SOCKET, SO_PEERCRED}},
    {CALL(sendto), TO_ASK, 0, {FD, 0, SIZE, MSG_NOSIGNAL}},
    {CALL(recvmsg), TO_ASK, 0, {FD, 0, MSG_CMSG_CLOEXEC}},
    {CALL(close), TO_RECORD | TO_ASK | TO_PATCH | TO_SEARCH_LUA | TO_SPARE_LIMITS, 0, {FD}},
    {CALL(faccessat), TO_LOAD, 0, {(uint64_t)AT_FDCWD}},
    {CALL(openat), TO_LOAD, TO_LEARN_LUA | TO_SPARE_LIMITS, {(uint64_t)AT_FDCWD, 0, O_RDONLY | O_CLOEXEC}},
    {CALL(openat), TO_LOAD, 0, {(uint64_t)AT_FDCWD, 0, O_PATH | O_CLOEXEC}},
    {CALL(fcntl), 0, TO_LOAD, {FD, F_DUPFD}},
    {CALL(read), TO_LOAD | TO_SEARCH_LUA, TO_SPARE_LIMITS, {FD}},
    {CALL(mmap), TO_LOAD, 0, {0, SIZE, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED | MAP_DENYWRITE, FD}},
    {CALL(mprotect), TO_LOAD, 0, {0, SIZE, PROT_READ}},
    {CALL(mmap), TO_RECORD | TO_MAP | TO_SEARCH_LUA, 0, {0, SIZE, WRITABLE, ANONYMOUS | MAP_NORESERVE, -1UL}},
    {CALL(mmap), TO_RECORD, 0, {0, SIZE, WRITABLE, MAP_SHARED, FD}},
    {CALL(mremap), TO_RECORD | TO_MAP, 0, {0, 0, SIZE, MREMAP_MAYMOVE}},
    {CALL(munmap), TO_RECORD | TO_SEARCH_LUA, TO_LEARN_LUA, {0, SIZE}},
    {CALL(madvise), TO_RECORD, 0, {0, SIZE, MADV_WIPEONFORK}},
    {CALL(madvise), 0, TO_RECORD, {0, SIZE, MADV_HUGEPAGE}},
    {CALL(madvise), 0, TO_RECORD, {0, SIZE, MADV_NOHUGEPAGE}},
    {CALL(getpid), TO_RECORD},
    {CALL(rt_sigprocmask), TO_RECORD, 0, {-1UL}},
    {CALL(gettid), 0, TO_RECORD},
    {CALL(tgkill), 0, TO_RECORD},
    {CALL(fstat), 0, TO_RECORD, {FD}},
    {CALL(fcntl), 0, TO_RECORD, {FD, F_DUPFD_CLOEXEC}},
    {CALL(writev), TO_SEARCH_LUA, TO_RECORD, {FD}},
    {MACHINE_POLL_CALL, 0, TO_RECORD},
    {CALL(futex), 0, TO_RECORD, {0, FUTEX_WAIT_PRIVATE}},
    {CALL(futex), 0, TO_WAKE_READER, {0, FUTEX_WAKE, 1}},
    {CALL(restart_syscall), 0, TO_RESUME_WAIT},
    {CALL(clock_gettime), 0, TO_RECORD, {CLOCK_MONOTONIC}},
    {CALL(getcwd), 0, TO_RECORD},
    {CALL(brk), 0, TO_RECORD},
    {CALL(mprotect), 0, TO_RECORD, {0, SIZE, WRITABLE}},
    {CALL(mmap), TO_PATCH, 0, {0, SIZE, PROT_READ | PROT_EXEC, ANONYMOUS | MAP_FIXED_NOREPLACE, -1UL}},
    {CALL(openat), 0, TO_PATCH, {(uint64_t)AT_FDCWD, 0, O_WRONLY | O_CLOEXEC}},
    {CALL(pwrite64), 0, TO_PATCH, {FD}},
    {CALL(mprotect), 0, TO_PATCH, {0, SIZE, WRITABLE | PROT_EXEC}},
    {CALL(mprotect), 0, TO_PATCH, {0, SIZE, PROT_READ | PROT_EXEC}},
    {CALL(prctl), 0, TO_NAME_THREADS, {PR_GET_NAME}},
    {CALL(prlimit64), 0, TO_SPARE_LIMITS},
    {CALL(munlock), 0, TO_SPARE_LIMITS, {0, SIZE}},
    {CALL(madvise), 0, TO_SPARE_LIMITS, {0, SIZE, MADV_DONTNEED}},
    {CALL(pipe2), TO_SEARCH_LUA, 0, {0, O_NONBLOCK | O_CLOEXEC}},
    {CALL(getrandom), 0, TO_LEARN_LUA},
    {CALL(mmap), 0, TO_LEARN_LUA, {0, SIZE, WRITABLE, ANONYMOUS, -1UL}},
    {CALL(mmap), 0, TO_LEARN_LUA, {0, SIZE, WRITABLE, ANONYMOUS | MACHINE_MAP_LOW, -1UL}},
};

const size_t library_call_count = LENGTH(library_calls);
