#include "attach/watch/processes.h"

#include "attach/base/helpers.h"
#include "attach/process/child_count.h"
#include "share/util/files.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <time.h>

enum { SCAN_EVERY_US = 100000 };

// The fields of /proc/PID/stat, and the flags in one of them.
enum { PARENT_FIELD = 4, FLAGS_FIELD = 9, START_TIME_FIELD = 22, EXIT_SIGNAL_FIELD = 38 };
enum { PF_FORKNOEXEC = 0x40, PF_KTHREAD = 0x200000 };

static size_t place_of(const struct processes *processes, pid_t pid)
{
    size_t low = 0;
    for (size_t high = processes->list.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (processes->list.items[middle].pid < pid)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct process *processes_find(const struct processes *processes, pid_t pid)
{
    size_t place = place_of(processes, pid);
    return place < processes->list.count && processes->list.items[place].pid == pid
               ? &processes->list.items[place]
               : NULL;
}

// The kernel counts from the boot, with the time that the machine has slept.
static uint64_t monotonic_start_us(long start_ticks)
{
    struct timespec boot;
    clock_gettime(CLOCK_BOOTTIME, &boot);
    uint64_t boot_us = (uint64_t)boot.tv_sec * 1000000 + (uint64_t)boot.tv_nsec / 1000, now = monotonic_us();
    uint64_t start_us = (uint64_t)start_ticks * 1000000 / (uint64_t)sysconf(_SC_CLK_TCK);
    return now - MINIMUM(boot_us - MINIMUM(start_us, boot_us), now);
}

// Starts the entry afresh if the pid has passed to another process. Returns false if there is none. The main
// thread's own file is read, since that of the process sums up all its threads.
static bool read_stat(struct process *process)
{
    AUTO_FREE char *text = proc_read_thread(process->pid, "stat");
    char *name = text ? strchr(text, '(') : NULL, *at = name ? strrchr(name, ')') : NULL;
    long fields[EXIT_SIGNAL_FIELD + 1];
    if (!at || strlen(at) < strlen(") S"))
        return false;
    *at = '\0';
    at += strlen(") S");
    for (size_t i = PARENT_FIELD; i < LENGTH(fields); i++)
        fields[i] = strtol(at, &at, 10);
    if (process->start_ticks != fields[START_TIME_FIELD])
        *process = (struct process){process->pid, .listed_as = process->listed_as,
                                    .start_ticks = fields[START_TIME_FIELD],
                                    .start_us = monotonic_start_us(fields[START_TIME_FIELD])};
    snprintf(process->name, sizeof process->name, "%s", name + 1);
    process->parent = (pid_t)fields[PARENT_FIELD];
    process->has_execed = !(fields[FLAGS_FIELD] & PF_FORKNOEXEC);
    process->is_no_program =
        fields[FLAGS_FIELD] & PF_KTHREAD || (fields[EXIT_SIGNAL_FIELD] == 0 && !process->has_execed);
    return true;
}

// A look takes about 20 microseconds, so the old processes together take a thousandth of a processor.
static void plan_next_look(const struct processes *processes, struct process *process, bool is_waiting)
{
    enum { REST_EACH_US = 20000, WAITING_REST_EACH_US = 4000, AGE_DIVISOR = 8 };
    const struct watch_options *options = &processes->selection.options->watch;
    uint64_t now = monotonic_us();
    uint64_t longest_us = processes->list.count * (is_waiting ? WAITING_REST_EACH_US : REST_EACH_US);
    process->next_look_us = !options->names.count && !options->units.count
                                ? UINT64_MAX
                                : now + MINIMUM(process_age_us(process, now) / AGE_DIVISOR, longest_us);
}

// What a process has from its parent stays when it becomes an orphan.
static bool examine(struct processes *processes, struct process *process, bool is_waiting)
{
    if (!read_stat(process))
        return false;
    plan_next_look(processes, process, is_waiting);
    struct process *parent = processes_find(processes, process->parent);
    if (parent && !parent->next_look_us)
        examine(processes, parent, is_waiting);
    process->is_ours |= process->pid == getpid() || (parent && parent->is_ours && !process->is_inherited);
    process->is_in_tree |= parent && parent->is_in_tree && !parent->is_ours;
    process->has_selected_parent |= parent && processes_select(processes, parent);
    if (process->is_no_program || process->is_ours) {
        process->next_look_us = UINT64_MAX;
        return true;
    }
    process->has_name = selection_has_name(&processes->selection, process->name, process->pid);
    process->is_in_unit = selection_has_unit_of(&processes->selection, process->pid);
    return true;
}

static struct process *add(struct processes *processes, pid_t pid)
{
    size_t place = place_of(processes, pid);
    vector_push(&processes->list, (struct process){0});
    struct process *process = &processes->list.items[place];
    memmove(process + 1, process, (processes->list.count - 1 - place) * sizeof *process);
    *process = (struct process){pid, .start_ticks = -1};
    return process;
}

struct process *processes_get(struct processes *processes, pid_t pid)
{
    struct process *process = processes_find(processes, pid);
    process = process ? process : add(processes, pid);
    return examine(processes, process, false) ? process : NULL;
}

// /proc lists the processes in order of pid. A recorded one stays until its recording has been closed.
static void list_processes(struct processes *processes)
{
    __typeof__(processes->list) old = processes->list;
    DIR *directory = opendir("/proc");
    if (!directory)
        return;
    processes->list = (__typeof__(old)){0};
    vector_reserve(&processes->list, old.count + 1);
    size_t next = 0;
    for (pid_t pid = 0; pid != INT_MAX;) {
        const struct dirent *entry = readdir(directory);
        if (entry && !isdigit((unsigned char)entry->d_name[0]))
            continue;
        pid = entry ? (pid_t)strtol(entry->d_name, NULL, 10) : INT_MAX;
        for (; next < old.count && old.items[next].pid < pid; next++) {
            if (old.items[next].is_recorded)
                vector_push(&processes->list, old.items[next]);
        }
        if (next < old.count && old.items[next].pid == pid)
            vector_push(&processes->list, old.items[next++]);
        else if (entry)
            vector_push(&processes->list, (struct process){pid, .start_ticks = -1});
        if (entry && vector_last(&processes->list)->listed_as != entry->d_ino) {
            vector_last(&processes->list)->listed_as = entry->d_ino;
            vector_last(&processes->list)->next_look_us = 0;
        }
    }
    closedir(directory);
    vector_deinit(&old);
}

static bool has_new_pid(struct processes *processes)
{
    char text[100] = "";
    const char *last =
        pread(processes->load_average, text, sizeof text - 1, 0) > 0 ? strrchr(text, ' ') : NULL;
    long before = processes->latest_pid;
    processes->latest_pid = last ? strtol(last, NULL, 10) : 0;
    return !last || processes->latest_pid != before;
}

static uint64_t thread_time_us(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * 1000000 + (uint64_t)time.tv_nsec / 1000;
}

bool processes_scan(struct processes *processes, bool is_waiting)
{
    // The regular listing drops the processes that have ended. A container may also fake the latest pid.
    enum {
        LIST_EVERY_US = 2000000,
        REST_FACTOR = 1000,
        WAITING_REST_FACTOR = 200,
        LONGEST_REST_US = 2000000
    };
    uint64_t now = monotonic_us();
    if (now < processes->next_scan_us)
        return false;
    uint64_t start_us = thread_time_us();
    if (has_new_pid(processes) || now >= processes->next_listing_us) {
        list_processes(processes);
        processes->next_listing_us = now + LIST_EVERY_US;
    }
    selection_read_cgroups(&processes->selection);
    uint64_t rest_us = (thread_time_us() - start_us) * (is_waiting ? WAITING_REST_FACTOR : REST_FACTOR);
    processes->next_scan_us = now + MINIMUM(MAXIMUM(rest_us, SCAN_EVERY_US), LONGEST_REST_US);
    vector_for_each(process, &processes->list) {
        if (now >= process->next_look_us && !process->is_recorded)
            examine(processes, process, is_waiting);
    }
    return true;
}

static bool add_root(struct processes *processes, pid_t pid, struct error *error)
{
    AUTO_FREE char *status = proc_read(pid, "status", NULL);
    struct process *process = processes_get(processes, pid);
    if (status && proc_status_number(status, "Tgid") != pid)
        return fail(error, "cannot watch %d: it is a thread; give its process's id, %ld", pid,
                    proc_status_number(status, "Tgid"));
    if (!process || !proc_live_thread(pid))
        return fail(error, "cannot watch %d: there is no such process; look its id up with ps or pidof", pid);
    process->is_in_tree = true;
    return !process->is_ours || fail(error, "cannot watch %d: that is memattach itself", pid);
}

bool processes_init(struct processes *processes, const struct options *options, struct error *error)
{
    *processes = (struct processes){.load_average = open("/proc/loadavg", O_RDONLY | O_CLOEXEC)};
    if (!selection_init(&processes->selection, options, error))
        return false;
    AUTO_FREE thread_list children = {0};
    proc_list_children(getpid(), &children);
    vector_for_each(pid, &children) {
        struct process *child = processes_get(processes, *pid);
        if (child)
            child->is_inherited = true;
    }
    vector_for_each(pid, &options->pids) {
        if (!add_root(processes, *pid, error))
            return false;
    }
    // The roots are examined again, once their parents are known.
    vector_for_each(process, &processes->list)
        process->next_look_us = 0;
    return true;
}

void processes_deinit(struct processes *processes)
{
    selection_deinit(&processes->selection);
    vector_deinit(&processes->list);
    close_fd_at(&processes->load_average);
}

bool processes_contain(const struct processes *processes, const struct process *process)
{
    return process->is_in_tree || process->is_in_unit ||
           selection_has_cgroup_of(&processes->selection, process->pid);
}

bool processes_select(const struct processes *processes, const struct process *process)
{
    return !process->is_ours && !process->is_no_program &&
           (process->has_name || process->is_kept || processes_contain(processes, process));
}

// A launcher sets up the service's sandbox, and then calls exec. systemd's has the program's name in
// parentheses for most of that time.
static bool is_known_launcher(const struct process *process, int program)
{
    AUTO_FREE char *path = path_of_fd(program);
    return (process->name[0] == '(' && text_ends_with(process->name, ")")) ||
           text_ends_with(path, "/systemd-executor") || text_starts_with(process->name, "runc:[");
}

// Any other is told by its child, which for a moment is in the service's cgroup but still runs its program.
static bool is_launchers_copy(const struct process *process, int program)
{
    enum { LONGEST_LAUNCH_US = 2000000 };
    if (process->has_execed || process->has_selected_parent || process->has_name || process->is_in_tree ||
        process_age_us(process, monotonic_us()) > LONGEST_LAUNCH_US)
        return false;
    AUTO_CLOSE int parents = proc_open(process->parent, "exe", O_PATH);
    return same_file(program, parents);
}

bool process_is_attachable(const struct process *process)
{
    pid_t view = proc_live_thread(process->pid);
    AUTO_CLOSE int program = proc_open(view, "exe", O_PATH);
    return view && !process_is_memattach(view) && !is_known_launcher(process, program) &&
           !is_launchers_copy(process, program) &&
           (process->has_execed || !child_has_parents_memory(process->pid));
}
