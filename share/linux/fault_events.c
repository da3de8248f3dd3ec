#include "share/linux/fault_events.h"

#include "frames.h"
#include "share/util/files.h"
#include "share/util/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>

int fault_event_open(const struct perf_event_attr *attributes, pid_t tid, int cpu)
{
    return (int)syscall(SYS_perf_event_open, attributes, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
}

bool fault_events_explain(int cause, struct error *error)
{
    AUTO_FREE char *setting = read_file_at(AT_FDCWD, "/proc/sys/kernel/perf_event_paranoid", NULL);
    long level = setting ? strtol(setting, NULL, 10) : 0;
    const char *lead = "page faults cannot be traced";
    if (cause == EMFILE || cause == ENFILE)
        return fail(error, "%s: that takes two descriptors for each thread and processor; raise ulimit -n",
                    lead);
    if (cause != EACCES && cause != EPERM)
        return fail(error, "%s: perf_event_open failed (%s); the kernel needs CONFIG_PERF_EVENTS", lead,
                    strerror(cause));
    if (level > 2)
        return fail(error, "%s: kernel.perf_event_paranoid is %ld; run as root, or set that to 2", lead,
                    level);
    return fail(
        error,
        "%s: perf_event_open is not permitted, though kernel.perf_event_paranoid is %ld; run as root or "
        "as the program's user, and in a container add --cap-add=PERFMON",
        lead, level);
}

bool fault_events_probe(struct perf_event_attr *attributes, struct error *error)
{
    // Unlike PERF_COUNT_SW_PAGE_FAULTS, this event fires once the page is mapped, and so knows the page's
    // size.
    *attributes = (struct perf_event_attr){
        .type = PERF_TYPE_SOFTWARE,
        .size = sizeof *attributes,
        .config = PERF_COUNT_SW_PAGE_FAULTS_MIN,
        .sample_period = 1,
        .sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID |
                       PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER | PERF_SAMPLE_DATA_PAGE_SIZE,
        .disabled = true,
        .inherit = true,
        .inherit_thread = true,
        .exclude_hv = true,
        .sample_id_all = true,
        .use_clockid = true,
        .clockid = CLOCK_MONOTONIC,
        .sample_regs_user = SAMPLED_REGISTERS,
    };
    for (;;) {
        AUTO_CLOSE int fd = fault_event_open(attributes, 0, -1);
        if (fd >= 0)
            return true;
        if ((errno == EACCES || errno == EPERM) && !attributes->exclude_kernel)
            attributes->exclude_kernel = true;
        else if (errno == EINVAL && attributes->inherit_thread) // before Linux 5.13
            attributes->inherit_thread = false;
        else if (errno == EINVAL && attributes->sample_type & PERF_SAMPLE_DATA_PAGE_SIZE) // before 5.11
            attributes->sample_type &= ~(uint64_t)PERF_SAMPLE_DATA_PAGE_SIZE;
        else
            return fault_events_explain(errno, error);
    }
}
