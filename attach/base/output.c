#include "attach/base/output.h"

#include "share/util/memory.h"
#include "share/util/text.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

// Devices and pipes, and /dev/stdout whatever it leads to, are written in place.
static bool is_special(const char *path)
{
    struct stat status;
    return (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) || text_starts_with(path, "/dev/fd/") ||
           text_starts_with(path, "/dev/std") || text_starts_with(path, "/proc/self/fd/");
}

char *output_name(const char *pattern, const char *program, pid_t pid, bool needs_pid)
{
    enum { LONGEST_PART = 64 };
    char *name = must_calloc(strlen(pattern) + 2, LONGEST_PART), *end = name;
    for (const char *at = pattern; *at; at++) {
        if (at[0] != '%' || !at[1] || !strchr("ep%", at[1])) {
            *end++ = *at;
        } else if (*++at == 'p') {
            end += sprintf(end, "%d", pid);
            needs_pid = false;
        } else if (*at == 'e') {
            // The program chooses its own name: keep out slashes, and what a shell would act on.
            for (size_t i = 0; program[i] && i < LONGEST_PART; i++)
                *end++ = isalnum((unsigned char)program[i]) || (i && strchr(".+-", program[i])) ? program[i]
                                                                                                : (char)'_';
        } else {
            *end++ = '%';
        }
    }
    if (needs_pid && !is_special(name)) {
        const char *suffix = text_ends_with(name, ".zst") ? ".zst" : "";
        sprintf(end - strlen(suffix), ".%d%s", pid, suffix);
    }
    return name;
}

static bool cannot_write(const struct output *output, struct error *error)
{
    return fail(error, "cannot write the trace to %s: %s; choose another file with -o", output->path,
                strerror(errno));
}

static bool move_old_file_aside(const struct output *output)
{
    AUTO_FREE char *old = must_asprintf("%s.old", output->path);
    return rename(output->path, old) == 0 || errno == ENOENT;
}

bool output_init(struct output *output, char *path, struct error *error)
{
    const mode_t private = S_IRUSR | S_IWUSR;
    AUTO_FREE char *folder = must_strdup(path);
    struct stat status;
    *output = (struct output){path, -1, is_special(path)};
    if (lstat(path, &status) != 0 && (errno != ENOENT || !*path || text_ends_with(path, "/")))
        return cannot_write(output, error);
    if (output->is_named) {
        // Not blocking, so that a named pipe without a reader is an error and not a hang.
        output->fd = open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        if (output->fd >= 0 && isatty(output->fd))
            return fail(error, "%s is a terminal, and a trace is binary; choose a file with -o", path);
        return (output->fd >= 0 && fcntl(output->fd, F_SETFL, O_APPEND) == 0) || cannot_write(output, error);
    }
    output->fd = open(dirname(folder), O_TMPFILE | O_WRONLY | O_CLOEXEC, private);
    if (output->fd < 0 && (errno == EOPNOTSUPP || errno == EISDIR) && move_old_file_aside(output)) {
        output->fd = open(path, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, private);
        output->is_named = true;
    }
    return output->fd >= 0 || cannot_write(output, error);
}

void output_deinit(struct output *output)
{
    close_fd_at(&output->fd);
    free(output->path);
    output->path = NULL;
}

bool output_publish(struct output *output, struct error *error)
{
    AUTO_FREE char *link = must_asprintf("/proc/self/fd/%d", output->fd);
    if (!output->is_named && (!move_old_file_aside(output) ||
                              linkat(AT_FDCWD, link, AT_FDCWD, output->path, AT_SYMLINK_FOLLOW) != 0))
        return cannot_write(output, error);
    output->is_named = true;
    close_fd_at(&output->fd);
    return true;
}
