#include "share/util/files.h"

#include "share/util/memory.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

bool write_fully(int fd, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, (const char *)bytes + done, size - done));
        if (written < 0)
            return false;
        done += (size_t)written;
    }
    return true;
}

bool read_fully(int fd, void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, (char *)bytes + done, size - done));
        if (got <= 0)
            return false;
        done += (size_t)got;
    }
    return true;
}

bool pread_fully(int fd, void *bytes, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t got =
            TEMP_FAILURE_RETRY(pread(fd, (char *)bytes + done, size - done, (off_t)(offset + done)));
        if (got <= 0)
            return false;
        done += (size_t)got;
    }
    return true;
}

char *read_file_at(int directory, const char *path, size_t *size)
{
    AUTO_CLOSE int fd = openat(directory, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    VECTOR(char) content = {0};
    ssize_t got;
    do {
        vector_reserve(&content, content.count + 4096);
        got =
            TEMP_FAILURE_RETRY(read(fd, content.items + content.count, content.capacity - content.count - 1));
        if (got < 0) {
            vector_deinit(&content);
            return NULL;
        }
        content.count += (size_t)got;
    } while (got > 0);
    content.items[content.count] = '\0';
    if (size)
        *size = content.count;
    return content.items;
}

// Emulates RESOLVE_IN_ROOT for kernels before 5.6, by resolving each symlink here and never in the kernel.
static int locate_by_steps(int root, const char *path)
{
    enum { MAX_LINKS = 40, MAX_DEPTH = 128 };
    int trail[MAX_DEPTH], depth = 0, links = 0;
    AUTO_FREE char *rest = must_strdup(path);
    bool found = true;
    for (char *next = rest; found && next;) {
        char *name = strsep(&next, "/"), link[PATH_MAX];
        if (text_equal(name, "..") && depth > 0)
            close(trail[--depth]);
        if (!*name || text_equal(name, ".") || text_equal(name, ".."))
            continue;
        AUTO_CLOSE int step = openat(depth ? trail[depth - 1] : root, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        found = step >= 0 && depth < MAX_DEPTH && links < MAX_LINKS;
        ssize_t length = found ? readlinkat(step, "", link, sizeof link) : -1;
        if (length > 0) {
            links++;
            while (link[0] == '/' && depth > 0)
                close(trail[--depth]);
            next = must_asprintf("%.*s/%s", (int)length, link, next ? next : "");
            free(rest);
            rest = next;
        } else if (found) {
            trail[depth++] = take_fd(&step);
        }
    }
    int located = found ? fcntl(depth ? trail[depth - 1] : root, F_DUPFD_CLOEXEC, 0) : -1;
    while (depth > 0)
        close(trail[--depth]);
    return located;
}

int locate_in_root(int root, const char *path)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    int located = (int)syscall(SYS_openat2, root, path, &how, sizeof how);
    // Older container filters answer EPERM to a call that they do not know.
    if (located < 0 && (errno == ENOSYS || errno == EPERM || errno == EAGAIN))
        return locate_by_steps(root, path);
    return located;
}

int reopen(int located, int flags)
{
    char path[40];
    snprintf(path, sizeof path, "/proc/self/fd/%d", located);
    return open(path, flags | O_CLOEXEC);
}

int reopen_regular(int located)
{
    AUTO_CLOSE int owned = located;
    struct stat status;
    if (owned < 0 || fstat(owned, &status) != 0 || !S_ISREG(status.st_mode))
        return -1;
    return reopen(owned, O_RDONLY | O_NONBLOCK);
}

bool lock_within(int fd, uint64_t timeout_us)
{
    enum { RETRY_US = 1000 };
    for (uint64_t deadline = monotonic_us() + timeout_us; flock(fd, LOCK_EX | LOCK_NB) != 0;
         sleep_us(RETRY_US)) {
        if (errno != EWOULDBLOCK || monotonic_us() >= deadline)
            return false;
    }
    return true;
}

bool same_file(int a, int b)
{
    struct stat first, second;
    return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

void allow_many_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

char *path_of_fd(int fd)
{
    char path[PATH_MAX] = "";
    AUTO_FREE char *link = must_asprintf("/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) > 0)
        path_strip_deleted(path);
    return must_strdup(path);
}
