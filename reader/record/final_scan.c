#include "reader/record/final_scan.h"

#include "reader/heap/holders/scripts/lua/lua.h"
#include "reader/heap/live.h"
#include "reader/record/lost_blocks.h"

_Static_assert((int)FROZEN_FD_COUNT <= (int)IMAGE_FD_COUNT, "one message carries them");

static void pass_notes_on(struct space *space, struct trace_writer *trace)
{
    vector_for_each(note, &space->notes)
        trace_writer_note(trace, note->text);
    space->notes.count = 0;
}

bool final_scan_run(struct final_scan *scan, struct trace_writer *trace, const int *fds, bool finds_lost,
                    struct error *error)
{
    scan->has_begun = true;
    space_init(&scan->space);
    // The scan's records refer to buckets and frames, and to the ends of the chunks that allocated the
    // blocks.
    trace_writer_end_chunk(trace);
    if (!live_load(&scan->space, fds, error))
        return false;
    // Only the walk can follow the pointers in LuaJIT's light userdata.
    bool walks_first = finds_lost && lua_has_luajit(&scan->space);
    if ((walks_first && !holder_search_scan(&scan->holders, trace, &scan->space, error)) ||
        (finds_lost &&
         !lost_blocks_find(trace, &scan->space, &scan->holders.profile.holders.scripts.graph, error)))
        return false;
    if (finds_lost) {
        metrics_set(&trace->metrics, METRIC_SCANNED, true);
        pass_notes_on(&scan->space, trace);
        // The lost blocks are written now, in case the search for holders runs out of memory.
        trace_writer_end_chunk(trace);
    }
    return walks_first || holder_search_scan(&scan->holders, trace, &scan->space, error);
}

void final_scan_finish(struct final_scan *scan, struct trace_writer *trace)
{
    if (!scan->has_begun)
        return;
    // The search forks, so no other thread may hold a lock. The recording is also safe then if it fails.
    file_writer_drain(&trace->file);
    scan->closing_line = holder_search_finish(&scan->holders, trace);
    if (scan->holders.is_scanned)
        pass_notes_on(&scan->space, trace);
    holder_search_deinit(&scan->holders);
    space_deinit(&scan->space);
}
