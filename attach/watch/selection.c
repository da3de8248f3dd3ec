#include "attach/watch/selection.h"

#include "share/util/files.h"
#include "share/util/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>

#define CGROUP_MOUNT "/sys/fs/cgroup"

enum { LONGEST_KERNEL_NAME = 15 };

static bool add_pattern(struct selection *selection, const char *name, struct error *error)
{
    AUTO_FREE char *anchored = must_asprintf("^(%s)$", name);
    char why[100];
    regex_t pattern;
    int failure = regcomp(&pattern, anchored, REG_EXTENDED | REG_NOSUB);
    if (!failure) {
        vector_push(&selection->patterns, pattern);
        return true;
    }
    regerror(failure, &pattern, why, sizeof why);
    return fail(error, "--name takes a regular expression, as pgrep does, and '%s' is none: %s", name, why);
}

// These are the kinds of unit that have processes.
static char *full_unit_name(const char *unit)
{
    static const char *const suffixes[] = {".service", ".scope", ".slice", ".socket", ".mount", ".swap"};
    for (size_t i = 0; i < LENGTH(suffixes); i++) {
        if (text_ends_with(unit, suffixes[i]))
            return must_strdup(unit);
    }
    return must_asprintf("%s.service", unit);
}

static void add_text(struct selection *selection, const char *word)
{
    AUTO_FREE char *before = selection->text;
    selection->text = before ? must_asprintf("%s, %s", before, word) : must_strdup(word);
}

// The first of these folders that has a list of processes is meant. The last serves where the hierarchies of
// both versions are mounted.
static int open_cgroup(const char *path)
{
    static const char *const prefixes[] = {"", CGROUP_MOUNT "/", CGROUP_MOUNT "/unified/"};
    for (size_t i = 0; i < LENGTH(prefixes); i++) {
        AUTO_FREE char *whole = must_asprintf("%s%s", prefixes[i], path);
        AUTO_CLOSE int folder = open(whole, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (folder >= 0 && faccessat(folder, "cgroup.procs", F_OK, 0) == 0)
            return take_fd(&folder);
    }
    return -1;
}

// A cgroup may come later, but no file and no other folder becomes one.
static bool check_cgroup(const char *path, struct error *error)
{
    AUTO_CLOSE int folder = open_cgroup(path);
    return folder >= 0 || path[0] != '/' || access(path, F_OK) != 0 ||
           fail(error,
                "%s is not a cgroup; give a folder below " CGROUP_MOUNT ", or a path from /proc/PID/cgroup",
                path);
}

bool selection_init(struct selection *selection, const struct options *options, struct error *error)
{
    *selection = (struct selection){options};
    vector_for_each(unit, &options->watch.units) {
        vector_push(&selection->units, full_unit_name(*unit));
        add_text(selection, *vector_last(&selection->units));
    }
    vector_for_each(name, &options->watch.names) {
        if (!add_pattern(selection, *name, error))
            return false;
        add_text(selection, *name);
    }
    vector_for_each(path, &options->watch.cgroups) {
        if (!check_cgroup(*path, error))
            return false;
        add_text(selection, *path);
    }
    vector_for_each(pid, &options->pids) {
        AUTO_FREE char *name = proc_read(*pid, "comm", NULL);
        AUTO_FREE char *word = name ? must_strndup(name, strcspn(name, "\n")) : must_asprintf("%d", *pid);
        if (!selection->text || !strstr(selection->text, word))
            add_text(selection, word);
    }
    return true;
}

void selection_deinit(struct selection *selection)
{
    vector_for_each(pattern, &selection->patterns)
        regfree(pattern);
    vector_for_each(unit, &selection->units)
        free(*unit);
    vector_deinit(&selection->patterns);
    vector_deinit(&selection->units);
    id_map_deinit(&selection->members);
    free(selection->text);
}

static bool matches(const struct selection *selection, const char *name)
{
    for (size_t i = 0; i < selection->patterns.count; i++) {
        if (text_equal(name, selection->options->watch.names.items[i]) ||
            regexec(&selection->patterns.items[i], name, 0, NULL, 0) == 0)
            return true;
    }
    return false;
}

bool selection_has_name(const struct selection *selection, const char *name, pid_t pid)
{
    char cut[LONGEST_KERNEL_NAME + 1];
    snprintf(cut, sizeof cut, "%s", name);
    if (matches(selection, cut) || (name[strlen(cut)] && matches(selection, name)))
        return true;
    // Reading a command line takes the process's lock on its mappings, so that is done only if it may help.
    bool may_be_longer = false;
    vector_for_each(wanted, &selection->options->watch.names)
        may_be_longer |= strlen(name) == LONGEST_KERNEL_NAME && text_starts_with(*wanted, name);
    size_t size = 0;
    AUTO_FREE char *command = pid && may_be_longer ? proc_read(pid, "cmdline", &size) : NULL;
    // A script's path follows its interpreter's.
    for (const char *word = command; word && word < command + size; word += strlen(word) + 1) {
        if (text_starts_with(path_file_name(word), name))
            return matches(selection, path_file_name(word));
    }
    return false;
}

// Above a unit there are only slices, or our own user's manager. A unit of the same name in a container, or
// of another user, is thus not taken for it.
static bool path_has_unit(const struct selection *selection, char *path)
{
    AUTO_FREE char *manager = must_asprintf("user@%u.service", geteuid());
    for (const char *part; (part = strsep(&path, "/"));) {
        vector_for_each(unit, &selection->units) {
            if (text_equal(part + (*part == '_'), *unit) || text_equal(part, *unit))
                return true;
        }
        if (*part && !text_equal(part, "..") && !text_ends_with(part, ".slice") && !text_equal(part, manager))
            break;
    }
    return false;
}

bool selection_has_unit_of(const struct selection *selection, pid_t pid)
{
    AUTO_FREE char *text = selection->units.count ? proc_read(pid, "cgroup", NULL) : NULL;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        bool is_systemds = text_starts_with(line, "0::") || strstr(line, ":name=systemd:/");
        if (is_systemds && path_has_unit(selection, strchr(line, '/')))
            return true;
    }
    return false;
}

// Takes ownership of `folder`.
static void add_members(struct selection *selection, int folder)
{
    DIR *directory = folder < 0 ? NULL : fdopendir(folder);
    if (!directory) {
        close_fd_at(&folder);
        return;
    }
    AUTO_FREE char *list = read_file_at(folder, "cgroup.procs", NULL);
    for (char *at = list, *end; at; at = end == at ? NULL : end)
        id_map_add(&selection->members, strtoull(at, &end, 10));
    for (const struct dirent *entry; (entry = readdir(directory));) {
        if (entry->d_type == DT_DIR && !text_equal(entry->d_name, ".") && !text_equal(entry->d_name, ".."))
            add_members(selection, openat(folder, entry->d_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    }
    closedir(directory);
}

void selection_read_cgroups(struct selection *selection)
{
    id_map_clear(&selection->members);
    vector_for_each(path, &selection->options->watch.cgroups)
        add_members(selection, open_cgroup(*path));
}

bool selection_has_cgroup_of(const struct selection *selection, pid_t pid)
{
    return id_map_find(&selection->members, (uint64_t)pid) != ID_NONE;
}
