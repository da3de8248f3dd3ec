#include "reader/serve/page.h"

#include "reader/report/folder_report.h"
#include "reader/report/html/html.h"
#include "share/util/files.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum { MOST_CPU_S = 60, MOST_BYTES = 1 << 30 };
// A page is kept for this many times the CPU time that it took.
enum { CPU_SHARE = 20, SHORTEST_LIFE_US = 2000000, RETRY_US = 50000 };
enum { EXIT_WITH_TEXT = 3 };

static void limit_child(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CPU, &(struct rlimit){MOST_CPU_S, MOST_CPU_S});
#ifndef __SANITIZE_ADDRESS__
    setrlimit(RLIMIT_DATA, &(struct rlimit){MOST_BYTES, MOST_BYTES});
#endif
}

// Writes the page, or else the error.
static int write_page(int folder, int file)
{
    static struct folder_report loaded;
    struct error error = {0};
    FILE *out = fdopen(file, "w");
    bool is_loaded = folder_report_init(&loaded, folder, &error);
    loaded.report.out = out;
    if (is_loaded)
        report_html(&loaded.report);
    else
        fputs(error.code == FOLDER_IS_EMPTY ? "no process has been recorded yet" : error.text, out);
    return fclose(out) != 0 ? EXIT_FAILURE : is_loaded ? EXIT_SUCCESS : EXIT_WITH_TEXT;
}

static void start_child(struct page *page, int folder)
{
    page->file = memfd_create("page", MFD_CLOEXEC);
    page->child = page->file < 0 ? -1 : fork();
    if (page->child == 0) {
        limit_child();
        _exit(write_page(folder, page->file));
    }
    if (page->child > 0)
        return;
    error_set(&page->failure, "cannot make the page: %s; run memreport on the folder", strerror(errno));
    close_fd_at(&page->file);
    page->child = 0;
}

static void take_result(struct page *page, int status)
{
    AUTO_CLOSE int file = page->file;
    size_t size = (size_t)lseek(file, 0, SEEK_END);
    int code = WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
    page->failure = (struct error){0};
    if (code == EXIT_SUCCESS)
        page->response = http_response_of_file("text/html; charset=utf-8", take_fd(&file), size);
    else if (code != EXIT_WITH_TEXT ||
             !pread_fully(file, page->failure.text, MINIMUM(size, sizeof page->failure.text - 1), 0))
        error_set(&page->failure, "cannot make the page within %d s and %s; run memreport on the folder",
                  MOST_CPU_S, human_bytes(MOST_BYTES).text);
}

static uint64_t microseconds(struct timeval time)
{
    return (uint64_t)time.tv_sec * 1000000 + (uint64_t)time.tv_usec;
}

void page_tend(struct page *page)
{
    struct rusage usage;
    int status;
    if (page->child && wait4(page->child, &status, WNOHANG, &usage) == page->child) {
        page->child = 0;
        take_result(page, status);
        page->fresh_until_us = monotonic_us() + SHORTEST_LIFE_US +
                               CPU_SHARE * (microseconds(usage.ru_utime) + microseconds(usage.ru_stime));
    } else if (monotonic_us() > page->fresh_until_us) {
        http_response_free(&page->response);
    }
}

void page_answer(struct page *page, struct http *http, struct http_request *request, int folder)
{
    page_tend(page);
    if (!page->child && !page->response && monotonic_us() > page->fresh_until_us)
        start_child(page, folder);
    if (page->child)
        http_wait(http, request, monotonic_us() + RETRY_US);
    else if (page->response)
        http_answer(request, page->response);
    else
        http_answer_error(request, MHD_HTTP_SERVICE_UNAVAILABLE, page->failure.text);
}

void page_deinit(struct page *page)
{
    if (page->child) {
        kill(page->child, SIGKILL);
        waitpid(page->child, NULL, 0);
        close(page->file);
    }
    http_response_free(&page->response);
}
