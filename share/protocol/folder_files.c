#include "share/protocol/folder_files.h"

#include "share/protocol/control.h"
#include "share/util/memory.h"
#include "share/util/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#define PREFIX "watch-"

struct folder_name folder_name_of(enum folder_kind kind, uint64_t serial, uint64_t number)
{
    struct folder_name name = {kind, serial, number};
    snprintf(name.text, sizeof name.text, PREFIX "%06" PRIu64 "-%s%" PRIu64 "%s.zst", serial,
             kind == FOLDER_FOLDED ? "folded" : "pid", number, kind == FOLDER_SNAPSHOT ? "-snapshot" : "");
    return name;
}

bool folder_name_parse(const char *text, struct folder_name *name)
{
    if (!text_starts_with(text, PREFIX))
        return false;
    char *rest;
    uint64_t serial = strtoull(text + strlen(PREFIX), &rest, 10);
    uint64_t number = strtoull(rest + strcspn(rest, "0123456789"), NULL, 10);
    for (enum folder_kind kind = 0; kind <= FOLDER_FOLDED && serial < (uint64_t)1 << 48; kind++) {
        *name = folder_name_of(kind, serial, number);
        if (text_equal(name->text, text))
            return true;
    }
    return false;
}

int (*folder_open_elsewhere)(const struct folder_name *name);

int folder_open(int directory, const struct folder_name *name)
{
    struct stat status;
    if (folder_open_elsewhere)
        return folder_open_elsewhere(name);
    if (!name)
        return openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    // Opening a device or a pipe has side effects.
    if (fstatat(directory, name->text, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return -1;
    errno = ELOOP;
    return S_ISREG(status.st_mode)
               ? openat(directory, name->text, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)
               : -1;
}

bool folder_visit_names(int folder, void (*visit)(void *context, const struct folder_name *name),
                        void *context)
{
    AUTO_CLOSE int own = folder_open(folder, NULL);
    DIR *directory = own < 0 ? NULL : fdopendir(own);
    if (!directory)
        return false;
    take_fd(&own);
    for (const struct dirent *entry; errno = 0, (entry = readdir(directory));) {
        struct folder_name name;
        if (folder_name_parse(entry->d_name, &name))
            visit(context, &name);
    }
    int failure = errno;
    closedir(directory);
    errno = failure;
    return !failure;
}

static void raise_serial(void *highest, const struct folder_name *name)
{
    *(uint64_t *)highest = MAXIMUM(*(uint64_t *)highest, name->serial);
}

int folder_create_file(int folder, enum folder_kind kind, pid_t pid, struct folder_name *name)
{
    static uint64_t serial;
    // A folded trace may appear while the names are read, but its recordings go only after that.
    for (unsigned passes = serial ? 0 : 2; passes; passes--) {
        if (!folder_visit_names(folder, raise_serial, &serial))
            return -1;
    }
    int fd;
    do {
        *name = folder_name_of(kind, ++serial, (uint64_t)pid);
        fd = openat(folder, name->text, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    } while (fd < 0 && errno == EEXIST);
    if (fd < 0 || folder_mark_as_written(fd))
        return fd;
    int failure = errno;
    unlinkat(folder, name->text, 0);
    close(fd);
    errno = failure;
    return -1;
}

// The lock belongs to the open file, so it passes to the reader, and it can be tested without being taken.
bool folder_mark_as_written(int fd)
{
    return fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK, .l_len = 1}) == 0;
}

bool folder_file_is_being_written(int fd)
{
    struct flock lock = {.l_type = F_RDLCK, .l_len = 1};
    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool folder_tell_reader(int control, int folder, const struct folder_name *name, const char *service,
                        uint64_t keep_bytes)
{
    // A lock on the caller's descriptor must not last as long as the reader does.
    AUTO_CLOSE int unlocked = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct control_message message = {CONTROL_FOLDER, .keep_bytes = keep_bytes};
    snprintf(message.command, sizeof message.command, "%s/%s", name->text, service);
    return unlocked >= 0 && send_with_fds(control, &message, sizeof message, &unlocked, 1);
}
