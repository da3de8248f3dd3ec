#include "reader/report/text/snapshot.h"

#include "reader/report/snapshot_summary.h"
#include "reader/report/text/holders.h"
#include "share/util/text.h"

#include <inttypes.h>

enum { DEFAULT_TOP = 10 };

static struct human change_in_bytes(uint64_t now, uint64_t base)
{
    return report_change(&(struct report){.cost = COST_LEAKED}, now, base);
}

static void put_total(const struct printer *printer, const char *label, struct amount now,
                      const struct amount *base, const char *unit, const char *meaning)
{
    print(printer, "  %-16s " BOLD "%10s" PLAIN "  ", label, human_bytes(now.bytes).text);
    if (base && printer->profile->has_base)
        print(printer, "(%s)  ", change_in_bytes(now.bytes, base->bytes).text);
    print(printer, "in %s %s%s%s\n", human_count(now.blocks).text, unit, plural(now.blocks), meaning);
}

static void put_totals(const struct printer *printer, const struct snapshot_summary *summary)
{
    static const struct {
        enum share share;
        const char *label, *meaning;
    } lines[] = {
        {SHARE_USED, "used", ""},
        {SHARE_ANCHORED, "  anchored", " that static data or a mapping leads to"},
        {SHARE_STACK_ONLY, "  stack only", " that only a stack or register leads to"},
        {SHARE_UNDECIDED, "  undecided", " that may or may not be lost"},
        {SHARE_UNREACHABLE, "  unreachable", " that nothing leads to"},
        {SHARE_UNREFERENCED, "    unreferenced", " that not even a lost block points to"},
    };
    const struct summary_row *totals = &summary->totals;
    const struct suppressions *suppressions = printer->report->suppressions;
    for (size_t i = 0; i < LENGTH(lines); i++) {
        enum share share = lines[i].share;
        bool is_lost = share == SHARE_UNREACHABLE || share == SHARE_UNREFERENCED;
        // A zero would mislead if the scan did not cover everything.
        if (totals->of[share].blocks ||
            (share != SHARE_UNDECIDED && (!is_lost || printer->profile->was_scanned)))
            put_total(printer, lines[i].label, totals->of[share], &totals->base[share], "block",
                      lines[i].meaning);
    }
    if (suppressions->blocks)
        put_total(printer, "suppressed", (struct amount){suppressions->blocks, suppressions->bytes}, NULL,
                  "block", "");
    put_total(printer, "free", summary->free, NULL, "chunk", " that malloc keeps");
}

static const char *bytes_or_dash(uint64_t bytes, struct human *space)
{
    *space = human_bytes(bytes);
    return bytes ? space->text : "-";
}

static void put_rows(const struct printer *printer, const char *title, const struct summary_table *table)
{
    static const enum share columns[] = {SHARE_USED, SHARE_ANCHORED, SHARE_STACK_ONLY, SHARE_UNREACHABLE,
                                         SHARE_UNREFERENCED};
    const struct report *report = printer->report;
    enum share share = share_of_cost(report);
    size_t count = table->rows.count, shown = MINIMUM(count, report->top ? report->top : DEFAULT_TOP);
    struct human space;
    if (!count)
        return;
    print(printer, "\n" BOLD "%s by %s" PLAIN "\n" DIM "%s%12s%12s%12s%12s%12s%13s" PLAIN "\n",
          share == SHARE_USED ? "Used" : "Unreachable", title,
          printer->profile->has_base ? "      change" : "", "blocks", "used", "anchored", "stack only",
          "unreachable", "unreferenced");
    for (const struct summary_row *row = table->rows.items; row < table->rows.items + shown; row++) {
        AUTO_FREE char *name = text_printable(row->name);
        if (printer->profile->has_base)
            print(printer, "%12s", change_in_bytes(row->of[share].bytes, row->base[share].bytes).text);
        print(printer, "%12s", human_count(row->of[share].blocks).text);
        for (size_t i = 0; i < LENGTH(columns); i++)
            print(printer, "%*s", 12 + (columns[i] == SHARE_UNREFERENCED),
                  bytes_or_dash(row->of[columns[i]].bytes, &space));
        print(printer, "  " BOLD "%s" PLAIN "\n", name);
    }
    if (shown < count)
        print(printer, "  " DIM "%s more; --top %zu shows them all." PLAIN "\n",
              human_count(count - shown).text, count);
}

static void put_free_sizes(const struct printer *printer, const struct snapshot_summary *summary)
{
    // Each row covers four size classes.
    enum { CLASSES_PER_ROW = 4, FIRST_CLASS = 1 };
    if (summary->free.blocks)
        print(printer, "\n" BOLD "Free by size" PLAIN "\n" DIM "%12s%12s" PLAIN "\n", "chunks", "free");
    for (unsigned first = FIRST_CLASS; first + CLASSES_PER_ROW < LENGTH(summary->free_by_class);
         first += CLASSES_PER_ROW) {
        struct amount sum = {0};
        for (unsigned i = first; i < first + CLASSES_PER_ROW; i++) {
            sum.blocks += summary->free_by_class[i].blocks;
            sum.bytes += summary->free_by_class[i].bytes;
        }
        if (sum.blocks)
            print(printer, "%12s%12s  under %s\n", human_count(sum.blocks).text, human_bytes(sum.bytes).text,
                  human_bytes((uint64_t)1 << (first + CLASSES_PER_ROW - 1)).text);
    }
}

static void put_arenas(const struct printer *printer, const struct snapshot_summary *summary)
{
    struct human space;
    print(printer, "\n" BOLD "Arenas" PLAIN "\n" DIM "%12s%12s%12s%12s%12s" PLAIN "\n", "size", "used",
          "free", "free share", "resident");
    vector_for_each(arena, &summary->arenas) {
        uint64_t size = arena->of[ARENA_SYSTEM_BYTES],
                 unused = arena->of[ARENA_FREE_BYTES] + arena->of[ARENA_CACHED_BYTES];
        if (!size)
            continue;
        print(printer, "%12s%12s%12s%11.0f%%%12s  ", human_bytes(size).text,
              human_bytes(arena->of[ARENA_USED_BYTES]).text, human_bytes(unused).text,
              percentage(unused, size),
              arena->knows_resident ? bytes_or_dash(arena->of[ARENA_RESIDENT_BYTES], &space) : "unknown");
        if (arena->kind == ARENA_THREADS)
            print(printer, "arena %" PRIu64, arena->number);
        else if (arena->kind == ARENA_SCRIPT)
            print(printer, "the runtime's own allocator");
        else
            print(printer, arena->kind == ARENA_MAIN ? "main arena" : "blocks with mappings of their own");
        if (printer->profile->traces.count - printer->profile->has_base > 1)
            print(printer, ", in %" PRIu64, arena->pid);
        print(printer, "\n");
    }
    print(printer, "  " DIM "%s more is anonymous memory outside the heap." PLAIN "\n",
          human_bytes(summary->other_bytes).text);
}

void print_snapshot(const struct printer *printer)
{
    const struct report *report = printer->report;
    struct snapshot_summary summary;
    snapshot_summary_init(&summary, report);
    bool by_holder = report->query->by_holder;
    if (!report->tree && !report->reverse && (by_holder || report->cost != COST_UNREACHABLE))
        print_holders(printer, "", "\n");
    put_totals(printer, &summary);
    const struct summary_row *types = summary.types.rows.items;
    if (!report->tree && !report->reverse && !by_holder) {
        if (summary.types.rows.count != 1 || types->key)
            put_rows(printer, "type", &summary.types);
        put_rows(printer, "size", &summary.sizes);
    }
    if (!report->leak_only && report->cost != COST_UNREACHABLE && !by_holder) {
        put_free_sizes(printer, &summary);
        put_arenas(printer, &summary);
    }
    snapshot_summary_deinit(&summary);
}
