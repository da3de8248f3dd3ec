#include "attach/base/output.h"

#include "share/protocol/api_status.h"
#include "share/util/hash.h"
#include "share/util/id_map.h"
#include "share/util/memory.h"
#include "share/util/text.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

// Devices and pipes are written in place, and so is /dev/stdout, whatever it leads to.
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
            // The program chooses its own name, so slashes and shell metacharacters are replaced.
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

bool output_cannot_write(const struct output *output, int cause, struct error *error)
{
    error->code = API_CANNOT_WRITE;
    if (output->is_in_folder)
        return fail(error, "cannot write %s: %s", output->path, strerror(cause));
    return fail(error, "cannot write the trace to %s: %s; choose another file with -o", output->path,
                strerror(cause));
}

static bool is_new_name(const char *path)
{
    static struct id_map used;
    return id_map_add(&used, hash_bytes(0, path, strlen(path)));
}

void output_choose_name(struct output *output)
{
    bool is_final = output->is_named || output->is_chosen;
    output->is_chosen = true;
    if (is_final || is_new_name(output->path))
        return;
    AUTO_FREE char *plain = output->path;
    const char *suffix = text_ends_with(plain, ".zst") ? ".zst" : "";
    for (unsigned number = 2;; number++) {
        output->path =
            must_asprintf("%.*s.%u%s", (int)(strlen(plain) - strlen(suffix)), plain, number, suffix);
        if (is_new_name(output->path))
            return;
        free(output->path);
    }
}

static bool free_the_name(struct output *output)
{
    struct stat status;
    output_choose_name(output);
    if (lstat(output->path, &status) != 0)
        return errno == ENOENT;
    AUTO_FREE char *old = must_asprintf("%s.old", output->path);
    for (unsigned number = 1; output->has_pid && lstat(old, &status) == 0; number++) {
        AUTO_FREE char *older = must_asprintf("%s.%u", old, number);
        if (lstat(older, &status) != 0 && rename(old, older) != 0)
            return false;
    }
    return rename(output->path, old) == 0 || errno == ENOENT;
}

static bool open_output(struct output *output, char *path, bool has_pid, struct error *error)
{
    const mode_t private = S_IRUSR | S_IWUSR;
    AUTO_FREE char *folder = must_strdup(path);
    struct stat status;
    *output = (struct output){path, -1, is_special(path), has_pid};
    if (lstat(path, &status) != 0 && (errno != ENOENT || !*path || text_ends_with(path, "/")))
        return output_cannot_write(output, errno, error);
    if (output->is_named) {
        // With O_NONBLOCK, a named pipe without a reader gives an error instead of a hang.
        output->fd = open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        if (output->fd >= 0 && isatty(output->fd))
            return fail(error, "%s is a terminal, and a trace is binary; choose a file with -o", path);
        return (output->fd >= 0 && fcntl(output->fd, F_SETFL, O_APPEND) == 0) ||
               output_cannot_write(output, errno, error);
    }
    output->fd = open(dirname(folder), O_TMPFILE | O_WRONLY | O_CLOEXEC, private);
    if (output->fd < 0 && (errno == EOPNOTSUPP || errno == EISDIR) && free_the_name(output)) {
        output->fd = open(output->path, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, private);
        output->is_named = true;
    }
    return output->fd >= 0 || output_cannot_write(output, errno, error);
}

bool output_init(struct output *output, char *path, struct error *error)
{
    return open_output(output, path, false, error);
}

bool output_init_for(struct output *output, const char *pattern, const char *program, pid_t pid,
                     bool needs_pid, struct error *error)
{
    char *path = output_name(pattern, program, pid, needs_pid);
    AUTO_FREE char *for_another = output_name(pattern, program, 0, needs_pid);
    return open_output(output, path, !text_equal(path, for_another), error);
}

bool output_init_in_folder(struct output *output, int folder, const char *path, pid_t pid,
                           struct folder_name *name, struct error *error)
{
    *name = (struct folder_name){0};
    int fd = folder_create_file(folder, FOLDER_RECORDING, pid, name), cause = errno;
    *output = (struct output){must_asprintf("%s%s%s", path, text_ends_with(path, "/") ? "" : "/", name->text),
                              fd, .is_named = true, .is_in_folder = true};
    return fd >= 0 || output_cannot_write(output, cause, error);
}

void output_deinit(struct output *output)
{
    if (output->is_in_folder && output->fd >= 0)
        unlink(output->path);
    close_fd_at(&output->fd);
    free(output->path);
    output->path = NULL;
}

bool output_publish(struct output *output, struct error *error)
{
    AUTO_FREE char *link = must_asprintf("/proc/self/fd/%d", output->fd);
    if (!output->is_named &&
        (!free_the_name(output) || linkat(AT_FDCWD, link, AT_FDCWD, output->path, AT_SYMLINK_FOLLOW) != 0))
        return output_cannot_write(output, errno, error);
    output->is_named = true;
    close_fd_at(&output->fd);
    return true;
}
