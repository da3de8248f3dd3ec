// Fuzzes the trace reader and the reports. The input serves both as a whole file and as the records of an
// intact frame.
#include "reader/analysis/trends/trends.h"
#include "reader/report/folded.h"
#include "reader/report/json.h"
#include "reader/report/lines.h"
#include "reader/report/massif.h"
#include "reader/report/pprof.h"
#include "reader/report/svg.h"
#include "reader/report/text/text.h"
#include "share/util/files.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/load_profile.h"

#include <sys/mman.h>

static void report_on(const void *bytes, size_t size)
{
    static FILE *nowhere;
    static const char *patterns[] = {"^24 bytes$"};
    AUTO_CLOSE int file = memfd_create("trace", 0);
    struct profile profile;
    struct suppressions suppressions = {0};
    struct query query = {.from_us = size % 3 ? 0 : 300000,
                          .wants_releases = true,
                          .suppressed = {patterns, 1},
                          .by_holder = size % 5 == 0};
    void (*const formats[])(const struct report *) = {report_text,  report_json,   report_folded, report_svg,
                                                      report_pprof, report_massif, report_lines};
    nowhere = nowhere ? nowhere : fopen("/dev/null", "w");
    if (!write_fully(file, bytes, size))
        abort();
    if (load_profile(&profile, &query, file)) {
        struct report report = {&profile, &query,        &suppressions, size % COST_KINDS,
                                3,        size % 7 == 0, size % 4 == 0, .out = nowhere};
        vector_push(&suppressions.list, (struct suppression){must_strdup(*patterns)});
        suppressions_add_defaults(&suppressions);
        suppressions_apply(&suppressions, &profile);
        trends_judge(&profile, &query);
        for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
            formats[i](&report);
    }
    suppressions_deinit(&suppressions);
    profile_deinit(&profile);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE void *frame = malloc(ZSTD_compressBound(size));
    report_on(frame, ZSTD_compress(frame, ZSTD_compressBound(size), data, size, -5));
    if (size % 16 == 0)
        report_on(data, size);
    return 0;
}
