#include "reader/heap/holders/scripts/script_files.h"

#include "share/linux/proc.h"
#include "share/util/files.h"
#include "share/util/text.h"

#include <fcntl.h>
#include <sys/stat.h>

enum { LARGEST_FILE = 1 << 20, ALL_FILES = 64 << 20 };

static char *working_directory(const struct space *space, int root)
{
    AUTO_CLOSE int fd = space->is_live && space->threads.count
                            ? proc_open((pid_t)space->threads.items->tid, "cwd", O_PATH)
                            : open(".", O_PATH | O_CLOEXEC);
    AUTO_FREE char *path = path_of_fd(fd), *top = path_of_fd(root);
    return must_strdup(path + (text_starts_with(path, top) ? strlen(top) : 0));
}

void script_files_init(struct script_files *files, const struct space *space, int root)
{
    *files = (struct script_files){root, working_directory(space, root), .bytes_left = ALL_FILES};
    string_pool_init(&files->searched);
}

void script_files_deinit(struct script_files *files)
{
    free(files->directory);
    string_pool_deinit(&files->searched);
}

static int locate(const struct script_files *files, const char *path, struct stat *status)
{
    AUTO_FREE char *whole = must_asprintf("%s/%s", *path == '/' ? "" : files->directory, path);
    AUTO_CLOSE int fd = files->root >= 0 ? locate_in_root(files->root, whole) : -1;
    return fd >= 0 && fstat(fd, status) == 0 && S_ISREG(status->st_mode) ? take_fd(&fd) : -1;
}

bool script_file_exists(const struct script_files *files, const char *path)
{
    struct stat status;
    AUTO_CLOSE int fd = locate(files, path, &status);
    return fd >= 0;
}

// The kernel's own files, whose reads may block or have effects, mostly have a size of 0.
void script_file_add_words(struct script_files *files, const char *path, struct script_names *words)
{
    struct stat status;
    size_t known = files->searched.strings.count;
    if (string_pool_add(&files->searched, path, SIZE_MAX) != known)
        return;
    AUTO_CLOSE int located = locate(files, path, &status);
    uint64_t size = located < 0 ? 0 : (uint64_t)status.st_size;
    if (!size || size > MINIMUM(LARGEST_FILE, files->bytes_left))
        return;
    files->bytes_left -= size;
    AUTO_CLOSE int fd = reopen_regular(take_fd(&located));
    AUTO_FREE char *text = must_calloc(size + 1, 1);
    if (!pread_fully(fd, text, size, 0))
        return;
    for (size_t at = 0, length; at < size; at += length + 1) {
        length = script_word_length(text + at);
        script_names_add(words, text + at, length);
    }
}
