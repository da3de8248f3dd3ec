#include "reader/report/snapshot.h"
#include "reader/report/snapshot_summary.h"

#include <inttypes.h>

static void put_amount(FILE *out, const char *lead, const char *key, struct amount amount)
{
    fprintf(out, "%s\"%s\": {\"bytes\": %" PRIu64 ", \"blocks\": %" PRIu64 "}", lead, key, amount.bytes,
            amount.blocks);
}

static void put_shares(FILE *out, const char *lead, const struct amount *amounts)
{
    static const char *const keys[SHARE_COUNT] = {
        [SHARE_USED] = "used",
        [SHARE_ANCHORED] = "anchored",
        [SHARE_STACK_ONLY] = "stack_only",
        [SHARE_UNDECIDED] = "undecided",
        [SHARE_UNREACHABLE] = "unreachable",
        [SHARE_UNREFERENCED] = "unreferenced",
    };
    for (enum share share = 0; share < SHARE_COUNT; share++)
        put_amount(out, lead, keys[share], amounts[share]);
}

static void put_rows(const struct report *report, const char *key, const struct summary_table *table,
                     bool are_sizes)
{
    FILE *out = report->out;
    fprintf(out, ",\n  \"%s\": [", key);
    for (size_t i = 0; i < table->rows.count && (!report->top || i < report->top); i++) {
        const struct summary_row *row = &table->rows.items[i];
        fprintf(out, "%s\n    {\"%s\": ", i ? "," : "", are_sizes ? "size" : "type");
        if (are_sizes)
            fprintf(out, "%llu", strtoull(row->name, NULL, 10));
        else
            json_put_string(out, row->name);
        put_shares(out, ", ", row->of);
        fputc('}', out);
    }
    fputc(']', out);
}

static void put_free_sizes(FILE *out, const struct snapshot_summary *summary)
{
    const char *separator = "";
    fputs(",\n  \"free_sizes\": [", out);
    for (unsigned size_class = 1; size_class < LENGTH(summary->free_by_class); size_class++) {
        if (!summary->free_by_class[size_class].blocks)
            continue;
        uint64_t smallest = (uint64_t)1 << (size_class - 1);
        fprintf(out, "%s\n    {\"sizes_from\": %" PRIu64 ", \"sizes_up_to\": %" PRIu64, separator, smallest,
                2 * smallest - 1);
        put_amount(out, ", ", "free", summary->free_by_class[size_class]);
        fputc('}', out);
        separator = ",";
    }
    fputc(']', out);
}

static void put_arenas(FILE *out, const struct snapshot_summary *summary)
{
    static const char *const kinds[] = {
        [ARENA_MAIN] = "main", [ARENA_THREADS] = "threads", [ARENA_MAPPED] = "mapped"};
    fputs(",\n  \"arenas\": [", out);
    vector_for_each(arena, &summary->arenas) {
        const uint64_t *of = arena->of;
        fprintf(out,
                "%s\n    {\"pid\": %" PRIu64 ", \"kind\": \"%s\", \"system_bytes\": %" PRIu64
                ", \"used_bytes\": %" PRIu64 ", \"used_blocks\": %" PRIu64 ", \"free_bytes\": %" PRIu64
                ", \"cached_bytes\": %" PRIu64 ", \"resident_bytes\": ",
                arena == summary->arenas.items ? "" : ",", arena->pid, kinds[arena->kind],
                of[ARENA_SYSTEM_BYTES], of[ARENA_USED_BYTES], of[ARENA_USED_BLOCKS], of[ARENA_FREE_BYTES],
                of[ARENA_CACHED_BYTES]);
        if (arena->knows_resident)
            fprintf(out, "%" PRIu64 "}", of[ARENA_RESIDENT_BYTES]);
        else
            fputs("null}", out);
    }
    fputc(']', out);
}

void snapshot_put_json(const struct report *report)
{
    FILE *out = report->out;
    struct snapshot_summary summary;
    snapshot_summary_init(&summary, report);
    put_shares(out, ",\n  ", summary.totals.of);
    put_amount(out, ",\n  ", "free", summary.free);
    fprintf(out, ",\n  \"outside_heap_bytes\": %" PRIu64, summary.other_bytes);
    put_rows(report, "types", &summary.types, false);
    put_rows(report, "sizes", &summary.sizes, true);
    put_free_sizes(out, &summary);
    put_arenas(out, &summary);
    snapshot_summary_deinit(&summary);
}
