#include "share/linux/proc.h"

#include "share/util/files.h"
#include "share/util/search.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

int proc_open(pid_t id, const char *name, int flags)
{
    AUTO_FREE char *path = must_asprintf("/proc/%d/%s", id, name);
    return open(path, flags | O_CLOEXEC);
}

char *proc_read(pid_t id, const char *name, size_t *size)
{
    AUTO_FREE char *path = must_asprintf("/proc/%d/%s", id, name);
    return read_file_at(AT_FDCWD, path, size);
}

char *proc_read_thread(pid_t tid, const char *name)
{
    AUTO_FREE char *path = must_asprintf("task/%d/%s", tid, name);
    return proc_read(tid, path, NULL);
}

void proc_offer_to_oom_killer(pid_t id)
{
    static const char highest[] = "1000";
    AUTO_CLOSE int score = proc_open(id, "oom_score_adj", O_WRONLY);
    write_fully(score, highest, strlen(highest));
}

const char *proc_status_field(const char *status, const char *name)
{
    size_t length = strlen(name);
    for (const char *line = status; line && *line; line += *line == '\n') {
        if (strncmp(line, name, length) == 0 && line[length] == ':')
            return line + length + 1 + strspn(line + length + 1, " \t");
        line = strchrnul(line, '\n');
    }
    return "";
}

long proc_status_number(const char *status, const char *name)
{
    long number = -1;
    for (const char *at = proc_status_field(status, name); isdigit((unsigned char)*at);) {
        char *end;
        number = strtol(at, &end, 10);
        at = end + strspn(end, " \t");
    }
    return number;
}

uint64_t proc_status_bytes(const char *status, const char *name)
{
    return strtoull(proc_status_field(status, name), NULL, 10) * 1024;
}

bool proc_status_has_signal(const char *status, const char *name, int number)
{
    return strtoull(proc_status_field(status, name), NULL, 16) >> (number - 1) & 1;
}

long proc_stat_number(pid_t tid, int field)
{
    AUTO_FREE char *stat = proc_read_thread(tid, "stat");
    // The second field is the name, which may hold anything.
    const char *at = stat ? strrchr(stat, ')') : NULL;
    for (int i = 2; at && i < field; i++)
        at = strchr(at + 1, ' ');
    return at ? strtol(at, NULL, 10) : 0;
}

void proc_list_threads(pid_t pid, thread_list *threads)
{
    AUTO_FREE char *path = must_asprintf("/proc/%d/task", pid);
    DIR *directory = opendir(path);
    threads->count = 0;
    if (!directory)
        return;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        if (isdigit((unsigned char)entry->d_name[0]))
            vector_push(threads, (pid_t)strtol(entry->d_name, NULL, 10));
    }
    closedir(directory);
}

bool proc_has_address_space(pid_t id)
{
    AUTO_FREE char *sizes = proc_read(id, "statm", NULL);
    return sizes && sizes[0] > '0';
}

pid_t proc_live_thread(pid_t pid)
{
    if (proc_has_address_space(pid))
        return pid;
    thread_list threads = {0};
    pid_t live = 0;
    proc_list_threads(pid, &threads);
    for (size_t i = 0; i < threads.count && !live; i++) {
        if (proc_has_address_space(threads.items[i]))
            live = threads.items[i];
    }
    vector_deinit(&threads);
    return live;
}

int proc_locate_fd(pid_t id, int fd)
{
    AUTO_FREE char *name = must_asprintf("fd/%d", fd);
    return proc_open(id, name, O_PATH);
}

int proc_locate_mapped_file(pid_t id, const struct mapping *mapping)
{
    AUTO_FREE char *name = must_asprintf("map_files/%" PRIx64 "-%" PRIx64, mapping->start, mapping->end);
    return proc_open(id, name, O_PATH);
}

bool path_is_ours(const char *path)
{
    return strstr(path, "libmemattach-preload.so") || strstr(path, "/memfd:memattach");
}

// A line has the form "START-END PERMISSIONS OFFSET DEVICE INODE PATH".
bool mapping_parse(struct mapping *mapping, char *line)
{
    mapping->start = strtoull(line, &line, 16);
    if (*line != '-')
        return false;
    mapping->end = strtoull(line + 1, &line, 16);
    if (strnlen(line, 6) < 6)
        return false;
    mapping->readable = line[1] == 'r';
    mapping->writable = line[2] == 'w';
    mapping->executable = line[3] == 'x';
    mapping->shared = line[4] == 's';
    mapping->offset = strtoull(line + 6, &line, 16);
    line = strchrnul(line + (*line == ' '), ' ');
    mapping->inode = strtoull(line, &line, 10);
    mapping->path = line + strspn(line, " ");
    return true;
}

bool memory_map_init(struct memory_map *map, pid_t id)
{
    *map = (struct memory_map){.text = proc_read(id, "maps", NULL)};
    for (char *rest = map->text; rest;) {
        struct mapping mapping;
        if (mapping_parse(&mapping, strsep(&rest, "\n")))
            vector_push(&map->mappings, mapping);
    }
    return map->mappings.count > 0;
}

void memory_map_deinit(struct memory_map *map)
{
    vector_deinit(&map->mappings);
    free(map->text);
    map->text = NULL;
}

const struct mapping *memory_map_find(const struct memory_map *map, uint64_t address)
{
    return vector_range_at(&map->mappings, address);
}

// A line reads "1: FLOCK  ADVISORY  WRITE PID MAJOR:MINOR:INODE 0 EOF".
pid_t proc_lock_owner(int fd)
{
    struct stat status = {0};
    fstat(fd, &status);
    AUTO_FREE char *locks = read_file_at(AT_FDCWD, "/proc/locks", NULL);
    AUTO_FREE char *file =
        must_asprintf(" %02x:%02x:%lu ", major(status.st_dev), minor(status.st_dev), status.st_ino);
    const char *end = locks ? strstr(locks, file) : NULL;
    const char *pid = end ? memrchr(locks, ' ', (size_t)(end - locks)) : NULL;
    return pid ? (pid_t)strtol(pid, NULL, 10) : 0;
}

void proc_list_children(pid_t pid, thread_list *children)
{
    AUTO_FREE thread_list threads = {0};
    children->count = 0;
    proc_list_threads(pid, &threads);
    vector_for_each(tid, &threads) {
        AUTO_FREE char *text = proc_read_thread(*tid, "children");
        pid_t child;
        for (char *at = text; at && (child = (pid_t)strtol(at, &at, 10));)
            vector_push(children, child);
    }
}
