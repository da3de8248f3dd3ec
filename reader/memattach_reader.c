// memattach-reader: `record`, `shared-symbols`, `snapshot` and `witness` are started by memattach, and
// `symbols` by a reader.
#include "reader/record/recorder.h"
#include "reader/record/witness.h"
#include "reader/snapshot/command.h"
#include "reader/symbols/worker.h"
#include "share/protocol/control.h"
#include "share/util/error.h"
#include "share/util/memory.h"
#include "share/util/text.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>

// Whatever memattach inherited is the program's, which may wait for the other end to close.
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
        return symbol_worker_serve_one(STDIN_FILENO);
    if (argc >= 2 && text_equal(argv[1], "snapshot"))
        return snapshot_main(argc - 1, argv + 1);
    if (argc == 2 && text_equal(argv[1], "witness")) {
        keep_only_own_descriptors(READER_CONTROL_FD);
        close(STDERR_FILENO);
        return witness_main(READER_CONTROL_FD);
    }
    bool records = argc == 2 && text_equal(argv[1], "record");
    if (!records && (argc != 2 || !text_equal(argv[1], "shared-symbols"))) {
        say("memattach starts this program; see memattach(1)");
        return 2;
    }
    // A service manager sends these to every process. memattach's own ending is what finishes a trace.
    static const int ignored[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGXFSZ, SIGTTOU};
    for (size_t i = 0; i < LENGTH(ignored); i++)
        signal(ignored[i], SIG_IGN);
    keep_only_own_descriptors(records ? READER_LOBBY_FD : READER_CONTROL_FD);
    return records ? recorder_main(READER_CONTROL_FD, READER_OUTPUT_FD, READER_LOBBY_FD)
                   : symbol_worker_serve_all(READER_CONTROL_FD);
}
