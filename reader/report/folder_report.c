#include "reader/report/folder_report.h"

#include "reader/analysis/load/load.h"

#include <fcntl.h>

bool folder_report_init(struct folder_report *loaded, int folder, struct error *error)
{
    struct query *query = &loaded->query;
    *loaded = (struct folder_report){{&loaded->profile, query, &loaded->suppressions, COST_LEAKED},
                                     .query = {.wants_steps = true}};
    decompressors_start_reusing();
    vector_push(&query->files, (struct trace_file){"the folder", fcntl(folder, F_DUPFD_CLOEXEC, 0)});
    if (!folders_open(query, error) || !profile_init(&loaded->profile, query, error))
        return false;
    suppressions_add_defaults(&loaded->suppressions);
    suppressions_apply(&loaded->suppressions, &loaded->profile);
    report_judge(&loaded->profile, query);
    return true;
}

void folder_report_deinit(struct folder_report *loaded)
{
    profile_deinit(&loaded->profile);
    suppressions_deinit(&loaded->suppressions);
    folders_close(&loaded->query);
}
