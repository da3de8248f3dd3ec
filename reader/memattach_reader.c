// The entry point of memattach-reader. memattach starts it to record, to serve symbols to all readers, to
// keep a watch's folder, to take a snapshot or to probe for signals. A reader starts it as its own symbol
// worker.
#include "reader/analysis/closing_lines.h"
#include "reader/record/recorder.h"
#include "reader/record/signal_probe.h"
#include "reader/snapshot/command.h"
#include "reader/store/store.h"
#include "reader/symbols/worker.h"
#include "share/protocol/control.h"
#include "share/protocol/folder_files.h"
#include "share/util/error.h"
#include "share/util/memory.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>

// Descriptors that memattach inherited belong to the program, which may wait for their other ends to close.
static void keep_only_own_descriptors(int last)
{
    AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
    close_fd_at(&null);
    syscall(SYS_close_range, last + 1, ~0U, 0);
    for (int fd = READER_CONTROL_FD; fd <= last; fd++)
        fcntl(fd, F_SETFD, FD_CLOEXEC);
}

int main(int argc, char **argv)
{
    if (argc == 2 && text_equal(argv[1], "symbols"))
        return symbol_worker_main(STDIN_FILENO, -1);
    if (argc >= 2 && text_equal(argv[1], "snapshot"))
        return snapshot_main();
    if (argc == 2 && text_equal(argv[1], "signal-probe")) {
        keep_only_own_descriptors(READER_CONTROL_FD);
        close(STDERR_FILENO);
        return signal_probe_main(READER_CONTROL_FD);
    }
    bool records = argc == 2 && text_equal(argv[1], "record");
    uint64_t keep_bytes;
    bool stores = argc == 3 && text_equal(argv[1], "store") && parse_count(argv[2], UINT64_MAX, &keep_bytes);
    if (!records && !stores && (argc != 2 || !text_equal(argv[1], "shared-symbols"))) {
        say("memattach starts this program; see memattach(1)");
        return 2;
    }
    // A service manager sends these to every process of a unit. The reader stays until memattach ends, so
    // that it can finish the trace.
    static const int ignored[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGXFSZ, SIGTTOU};
    for (size_t i = 0; i < LENGTH(ignored); i++)
        signal(ignored[i], SIG_IGN);
    if (stores) {
        keep_only_own_descriptors(STORE_FOLDER_FD);
        return store_main(STORE_CONTROL_FD, STORE_FOLDER_FD, keep_bytes);
    }
    keep_only_own_descriptors(records ? READER_WORKER_FD : READER_CONTROL_FD);
    return records
               ? recorder_main(READER_CONTROL_FD, READER_OUTPUT_FD, READER_WORKER_FD, closing_lines_judge())
               : symbol_worker_main(-1, READER_CONTROL_FD);
}
