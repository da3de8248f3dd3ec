// What old glibcs lack, as their programs have to write it. target.h includes this.
#ifndef OLD_GLIBC_H
#define OLD_GLIBC_H
#include <unistd.h>
#ifdef __GLIBC__

#if !__GLIBC_PREREQ(2, 34)
#include <sys/syscall.h>

static inline void closefrom(int first)
{
    for (long fd = first, end = sysconf(_SC_OPEN_MAX); fd < end; fd++)
        close((int)fd);
}
#endif

#if !__GLIBC_PREREQ(2, 30)
static inline pid_t gettid(void)
{
    return (pid_t)syscall(SYS_gettid);
}
#endif

#if !__GLIBC_PREREQ(2, 27)
#include <linux/memfd.h>
#include <stdlib.h>
#include <sys/uio.h>

#define F_OFD_SETLK 37
#define F_OFD_SETLKW 38
#define MADV_WIPEONFORK 18

static inline void *reallocarray(void *block, size_t count, size_t size)
{
    size_t total;
    return realloc(block, __builtin_mul_overflow(count, size, &total) ? (size_t)-1 : total);
}

static inline int memfd_create(const char *name, unsigned flags)
{
    return (int)syscall(SYS_memfd_create, name, flags);
}

static inline ssize_t preadv2(int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
    return syscall(SYS_preadv2, fd, parts, count, offset, 0L, flags);
}

static inline ssize_t pwritev2(int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
    return syscall(SYS_pwritev2, fd, parts, count, offset, 0L, flags);
}

static inline ssize_t getrandom(void *buffer, size_t size, unsigned flags)
{
    return syscall(SYS_getrandom, buffer, size, flags);
}
#else
#include <sys/random.h>
#endif

#endif
#endif
