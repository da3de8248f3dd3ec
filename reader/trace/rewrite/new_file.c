#include "reader/trace/rewrite/new_file.h"

#include "share/util/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define TEMPORARY_NAME ".memattach-store.new"

static bool fail_with_errno(struct error *error)
{
    error->code = errno;
    return fail(error, "%s", strerror(errno));
}

static bool is_named(int folder, const char *name, int fd)
{
    struct stat named, own;
    return fstatat(folder, name, &named, AT_SYMLINK_NOFOLLOW) == 0 && fstat(fd, &own) == 0 &&
           named.st_dev == own.st_dev && named.st_ino == own.st_ino;
}

bool new_file_init(struct new_file *file, int folder, int model, struct error *error)
{
    *file = (struct new_file){folder, openat(folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)};
    if (file->fd < 0 && (errno == EOPNOTSUPP || errno == EISDIR)) {
        file->fd = openat(folder, TEMPORARY_NAME, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
        file->has_temporary_name = file->fd >= 0;
    }
    struct stat status;
    if (file->fd < 0 || fstat(model, &status) != 0)
        return fail_with_errno(error);
    // Without the right to give it away, the file stays private.
    if (fchown(file->fd, status.st_uid, status.st_gid) == 0)
        fchmod(file->fd, status.st_mode & 0666);
    return true;
}

void new_file_deinit(struct new_file *file)
{
    if (file->has_temporary_name && is_named(file->folder, TEMPORARY_NAME, file->fd))
        unlinkat(file->folder, TEMPORARY_NAME, 0);
    close_fd_at(&file->fd);
}

bool new_file_sync(const struct new_file *file, struct error *error)
{
    return fdatasync(file->fd) == 0 || fail_with_errno(error);
}

bool new_file_publish(struct new_file *file, const struct folder_name *name, int replaced,
                      struct error *error)
{
    AUTO_FREE char *path = must_asprintf("/proc/self/fd/%d", file->fd);
    errno = EEXIST;
    if (replaced >= 0 ? !is_named(file->folder, name->text, replaced)
                      : faccessat(file->folder, name->text, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        return fail_with_errno(error);
    if (!file->has_temporary_name) {
        if (linkat(AT_FDCWD, path, file->folder, replaced >= 0 ? TEMPORARY_NAME : name->text,
                   AT_SYMLINK_FOLLOW) != 0)
            return fail_with_errno(error);
        if (replaced < 0)
            return true;
        file->has_temporary_name = true;
    }
    if (!is_named(file->folder, TEMPORARY_NAME, file->fd) ||
        renameat(file->folder, TEMPORARY_NAME, file->folder, name->text) != 0)
        return fail_with_errno(error);
    file->has_temporary_name = false;
    return true;
}

void new_file_remove_stale(int folder)
{
    struct stat status;
    if (fstatat(folder, TEMPORARY_NAME, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(status.st_mode))
        return;
    AUTO_CLOSE int fd = openat(folder, TEMPORARY_NAME, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0 && !folder_file_is_being_written(fd))
        unlinkat(folder, TEMPORARY_NAME, 0);
}
