// Fuzzes the trace reader, the reports and the rewriter. The input serves both as a whole file and as the
// records of an intact frame.
#include "reader/analysis/trends/trends.h"
#include "reader/report/folded.h"
#include "reader/report/json.h"
#include "reader/report/lines.h"
#include "reader/report/massif.h"
#include "reader/report/pprof.h"
#include "reader/report/svg.h"
#include "reader/report/text/text.h"
#include "reader/trace/rewrite/rewrite.h"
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

// The frame follows the start of a watch's recording. A fold takes that recording twice.
static void rewrite_frame(const void *frame, size_t size, size_t choice)
{
    AUTO_CLOSE int input = memfd_create("input", 0), output = memfd_create("output", 0);
    AUTO_FREE buffer head = {0};
    struct file_writer writer;
    file_writer_init_direct(&writer, input, RECORDING_VERSION);
    overview_put_record(&head, &(struct overview){0});
    file_writer_write(&writer, &head);
    if (file_writer_deinit(&writer) != 0 || !write_fully(input, frame, size))
        abort();
    struct rewrite rewrite = {choice % (COARSEST + 1),   choice % 5 < 2,        choice % 7 < 2,
                              .now_wall_us = UINT32_MAX, &(struct overview){0}, 1};
    for (int i = 0; i <= rewrite.is_fold; i++)
        rewrite_add_input(&rewrite, input);
    rewrite_run(&rewrite, output, &(struct error){0});
    rewrite_deinit(&rewrite);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE void *frame = malloc(ZSTD_compressBound(size));
    size_t frame_size = ZSTD_compress(frame, ZSTD_compressBound(size), data, size, -5);
    report_on(frame, frame_size);
    if (size % 11 < 4)
        rewrite_frame(frame, frame_size, size);
    if (size % 16 == 0)
        report_on(data, size);
    return 0;
}
