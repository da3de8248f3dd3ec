#include "reader/live/follow.h"

#include "reader/live/keys.h"
#include "reader/live/screen.h"
#include "reader/live/terminal.h"
#include "reader/report/text/text.h"
#include "share/protocol/live_host.h"
#include "share/util/text.h"

#include <errno.h>
#include <limits.h>
#include <sys/socket.h>
#include <sys/stat.h>

enum { REFRESH_US = 1000000, READING_SLICE_US = 300000 };

// Returns the first given option that the view would ignore, or NULL.
static const char *useless_option(const struct report_options *options)
{
    const struct query *query = &options->query;
    const struct report *report = &options->report;
    // The base is the last file, and the user's suppressions come before the defaults.
    bool has_base = vector_last(&query->files)->is_base;
    bool has_suppressions =
        options->suppressions.list.count && !options->suppressions.list.items[0].is_default;
    const struct {
        bool is_given;
        const char *words;
    } checks[] = {
        {query_has_window(query) || query->from_mark || query->to_mark,
         "--from, --to or --older-than; press b in the view for a baseline"},
        {query->threads.count || query->focus.count || query->ignore.count,
         "--thread, --focus or --ignore; press / in the view to filter"},
        {report->cost != COST_LEAKED, "--cost; press g, l, a or r in the view to sort"},
        {options->output || options->format->write != report_text,
         "-o or --format; it draws on the terminal"},
        {has_base || has_suppressions || options->has_limit,
         "--diff, --suppressions or --fail-over; leave out --follow for those"},
        {report->top || report->tree || report->reverse || report->inverted || report->leak_only,
         "--top, --tree, --reverse, --inverted or --leak-only; leave out --follow for those"},
        {options->symbol_places.debug_folders.count || options->symbol_places.sysroot,
         "--debug-dir or --sysroot; leave out --follow for those"},
    };
    for (size_t i = 0; i < LENGTH(checks); i++) {
        if (checks[i].is_given)
            return checks[i].words;
    }
    return NULL;
}

static bool add_traces(struct view *view, const struct query *query, struct error *error)
{
    vector_for_each(file, &query->files) {
        struct stat status;
        if (text_equal(file->name, "-") || (stat(file->name, &status) == 0 && S_ISFIFO(status.st_mode)))
            return fail(error,
                        "--follow cannot read a pipe; give the name of the file that memattach is writing");
        if (fstat(file->fd, &status) == 0 && S_ISDIR(status.st_mode))
            return fail(error,
                        "--follow cannot read the folder %s, whose traces a watch replaces; report on its "
                        "latest minutes with --from -10m, or open the page of memattach watch --listen",
                        file->name);
        vector_push(&view->traces, (struct followed_trace){file->name});
    }
    // The traces are opened in reverse, so that the first one stays shown.
    for (size_t i = view->traces.count; i-- > 0;) {
        if (!view_show_trace(view, i, error))
            return false;
    }
    return view->tail != NULL;
}

// Takes the names of new traces from memattach. Returns false once it has closed its end.
static bool receive_trace_names(struct view *view)
{
    char name[PATH_MAX];
    ssize_t size;
    while ((size = recv(LIVE_HOST_FD, name, sizeof name, MSG_DONTWAIT)) > 0)
        vector_push(&view->traces, (struct followed_trace){must_strndup(name, (size_t)size)});
    return size < 0 && (errno == EAGAIN || errno == EINTR);
}

static void run_view(struct view *view, bool shares_terminal)
{
    uint64_t due_us = 0;
    for (enum key_outcome outcome = KEY_NEEDS_READING; outcome != KEY_QUITS;) {
        if (view->is_hosted && !receive_trace_names(view))
            return;
        bool is_due = outcome == KEY_NEEDS_READING || monotonic_us() >= due_us;
        if (is_due && !view->is_paused) {
            view_follow_replacement(view);
            tail_advance(view->tail, READING_SLICE_US);
        }
        if (is_due || outcome == KEY_NEEDS_ROWS)
            view_update_rows(view);
        if (is_due)
            due_us = view->tail->is_behind && !view->is_paused ? 0 : monotonic_us() + REFRESH_US;
        if (is_due && shares_terminal)
            terminal_forget_screen();
        view_draw(view);
        uint64_t now_us = monotonic_us();
        int key = terminal_wait(view->is_hosted ? LIVE_HOST_FD : -1, due_us > now_us ? due_us - now_us : 0);
        outcome = key == ASKED_TO_END ? KEY_QUITS
                  : key == NO_KEY     ? KEY_NEEDS_DRAWING
                                      : view_take_key(view, key);
    }
}

bool live_follow(struct report_options *options, struct error *error)
{
    const char *host = getenv(LIVE_HOST_VARIABLE), *useless = useless_option(options);
    static struct view view; // it lasts until the process ends
    view = (struct view){.wanted_source = options->query.source ? options->query.source : SOURCE_ALL_NAME,
                         .is_hosted = host != NULL,
                         .keeps_interpreter_frames = options->query.keeps_interpreter_frames};
    if (useless)
        return fail(error, "--follow does not go with %s", useless);
    // When memattach started the view, Ctrl-C is meant for memattach or its program.
    bool is_ready = add_traces(&view, &options->query, error) && terminal_open(!view.is_hosted, error);
    if (is_ready)
        run_view(&view, host && text_equal(host, LIVE_SHARED_TERMINAL));
    terminal_close();
    return is_ready;
}
