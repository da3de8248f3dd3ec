#include "share/elf/debug_files.h"

#include "share/util/files.h"
#include "share/util/memory.h"
#include "share/util/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#define DEBUG_FOLDER "/usr/lib/debug"

char *build_id_path(const char *folder, const struct build_id *build_id)
{
    char digits[2 * sizeof build_id->bytes + 3] = "";
    for (size_t i = 0; i < build_id->size; i++)
        sprintf(digits + 2 * i, "%02x", build_id->bytes[i]);
    return must_asprintf("%s/.build-id/%.2s/%s.debug", folder, digits, digits + 2);
}

bool debug_file_at(int root, const char *path, debug_file_taker *take, void *context)
{
    int located = locate_in_root(root, path);
    errno = 0;
    AUTO_CLOSE int fd = reopen_regular(located);
    return (fd >= 0 || errno == EACCES) && take(context, fd, path);
}

bool debug_file_by_build_id(int root, const struct build_id *build_id, debug_file_taker *take, void *context)
{
    if (build_id->size < 2)
        return false;
    AUTO_FREE char *path = build_id_path(DEBUG_FOLDER, build_id);
    AUTO_CLOSE int own_root = open("/", O_PATH | O_CLOEXEC);
    return debug_file_at(root, path, take, context) || debug_file_at(own_root, path, take, context);
}

bool debug_file_by_link(int root, const char *path, const char *link, debug_file_taker *take, void *context)
{
    static const char *const places[][2] = {{"", ""}, {"", ".debug/"}, {DEBUG_FOLDER, ""}};
    int folder_length = (int)(path_file_name(path) - path);
    for (size_t i = 0; *link && i < LENGTH(places); i++) {
        AUTO_FREE char *candidate =
            must_asprintf("%s%.*s%s%s", places[i][0], folder_length, path, places[i][1], link);
        if (!text_equal(candidate, path) && debug_file_at(root, candidate, take, context))
            return true;
    }
    return false;
}
