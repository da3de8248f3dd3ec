#include "reader/live/view.h"

#include "share/protocol/folder_files.h"
#include "share/util/files.h"
#include "share/util/text.h"

#include <errno.h>
#include <fcntl.h>

void view_go_to_top(struct view *view)
{
    view->selected = view->opened = ID_NONE;
    view->first_row = 0;
}

void view_show_source(struct view *view, uint32_t source)
{
    view->source = source;
    site_table_deinit(&view->table);
    view_go_to_top(view);
}

bool view_show_trace(struct view *view, size_t index, struct error *error)
{
    struct followed_trace *trace = &view->traces.items[index];
    if (!trace->tail) {
        int fd = open(trace->name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        if (fd < 0)
            return fail(error, "cannot read %s: %s", trace->name, strerror(errno));
        if (!(trace->tail = tail_new(fd, error)))
            return fail(error, "cannot read %s: %s", trace->name, error->text);
        trace->tail->input.keeps_interpreter_frames = view->keeps_interpreter_frames;
    }
    view->shown = index;
    view->tail = trace->tail;
    view_show_source(view, view->source);
    return true;
}

void view_follow_replacement(struct view *view)
{
    struct followed_trace *trace = &view->traces.items[view->shown];
    struct tail *old = trace->tail;
    struct folder_name name;
    if (old->facts->has_end || !folder_name_parse(path_file_name(trace->name), &name))
        return;
    AUTO_CLOSE int named = open(trace->name, O_PATH | O_CLOEXEC);
    if (named < 0 || same_file(named, old->fd))
        return;
    trace->tail = NULL;
    if (!view_show_trace(view, view->shown, &view->notice)) {
        trace->tail = old;
        return;
    }
    view->tail->wanted_baseline_us = old->baseline_us ?: old->wanted_baseline_us;
    tail_free(old);
}

// A source can appear at any time, and the trace need not have the heap or the source that was shown last.
static void choose_source(struct view *view)
{
    const struct tail *tail = view->tail;
    const uint32_t *names = tail->input.source_names;
    uint32_t source = view->source;
    for (uint32_t id = 0; id < MAX_SOURCES; id++) {
        bool is_wanted = view->wanted_source &&
                         text_equal(profile_text(&tail->definitions, names[id]), view->wanted_source);
        if (names[id] && (is_wanted || !names[source]))
            source = id;
        if (is_wanted)
            view->wanted_source = NULL;
    }
    // A trace that has no named source yet is shown as an empty heap.
    source = names[source] ? source : SOURCE_HEAP;
    if (source != view->source)
        view_show_source(view, source);
}

void view_update_rows(struct view *view)
{
    choose_source(view);
    site_table_update(&view->table, view->tail, view->source, view->order, view->filter, view->opened);
    if (!site_table_find(&view->table, view->opened))
        view->opened = ID_NONE;
}
