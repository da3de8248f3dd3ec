#include "reader/report/snapshot.h"

#include "reader/report/snapshot_summary.h"
#include "share/util/text.h"

#include <inttypes.h>

enum { DEFAULT_TOP = 10 };

static struct human change_in_bytes(uint64_t now, uint64_t base)
{
    return report_change(&(struct report){.cost = COST_LEAKED}, now, base);
}

static void put_total(const struct page *page, const char *label, struct amount now,
                      const struct amount *base, const char *unit, const char *meaning)
{
    fprintf(page->out, "  %-16s %s%10s%s  ", label, page->style.bold, human_bytes(now.bytes).text,
            page->style.plain);
    if (base && page->profile->has_base)
        fprintf(page->out, "(%s)  ", change_in_bytes(now.bytes, base->bytes).text);
    fprintf(page->out, "in %s %s%s%s\n", human_count(now.blocks).text, unit, plural(now.blocks), meaning);
}

static void put_totals(const struct page *page, const struct snapshot_summary *summary)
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
    const struct suppressions *suppressions = page->report->suppressions;
    for (size_t i = 0; i < LENGTH(lines); i++) {
        enum share share = lines[i].share;
        bool is_lost = share == SHARE_UNREACHABLE || share == SHARE_UNREFERENCED;
        // A zero would claim too much where not everything was searched.
        if (totals->of[share].blocks ||
            (share != SHARE_UNDECIDED && (!is_lost || page->profile->was_scanned)))
            put_total(page, lines[i].label, totals->of[share], &totals->base[share], "block",
                      lines[i].meaning);
    }
    if (suppressions->blocks)
        put_total(page, "suppressed", (struct amount){suppressions->blocks, suppressions->bytes}, NULL,
                  "block", "");
    put_total(page, "free", summary->free, NULL, "chunk", " that malloc keeps");
}

static const char *bytes_or_dash(uint64_t bytes, struct human *space)
{
    *space = human_bytes(bytes);
    return bytes ? space->text : "-";
}

static void put_rows(const struct page *page, const char *title, const struct summary_table *table)
{
    static const enum share columns[] = {SHARE_USED, SHARE_ANCHORED, SHARE_STACK_ONLY, SHARE_UNREACHABLE,
                                         SHARE_UNREFERENCED};
    const struct report *report = page->report;
    enum share share = share_of_cost(report);
    size_t count = table->rows.count, shown = MINIMUM(count, report->top ? report->top : DEFAULT_TOP);
    struct human space;
    if (!count)
        return;
    fprintf(page->out, "\n%s%s by %s%s\n%s%s%12s%12s%12s%12s%12s%13s%s\n", page->style.bold,
            share == SHARE_USED ? "Used" : "Unreachable", title, page->style.plain, page->style.dim,
            page->profile->has_base ? "      change" : "", "blocks", "used", "anchored", "stack only",
            "unreachable", "unreferenced", page->style.plain);
    for (const struct summary_row *row = table->rows.items; row < table->rows.items + shown; row++) {
        AUTO_FREE char *name = text_printable(row->name);
        if (page->profile->has_base)
            fprintf(page->out, "%12s", change_in_bytes(row->of[share].bytes, row->base[share].bytes).text);
        fprintf(page->out, "%12s", human_count(row->of[share].blocks).text);
        for (size_t i = 0; i < LENGTH(columns); i++)
            fprintf(page->out, "%*s", 12 + (columns[i] == SHARE_UNREFERENCED),
                    bytes_or_dash(row->of[columns[i]].bytes, &space));
        fprintf(page->out, "  %s%s%s\n", page->style.bold, name, page->style.plain);
    }
    if (shown < count)
        fprintf(page->out, "  %s%s more; --top %zu shows them all.%s\n", page->style.dim,
                human_count(count - shown).text, count, page->style.plain);
}

static void put_free_sizes(const struct page *page, const struct snapshot_summary *summary)
{
    // Four size classes to a row.
    enum { CLASSES_PER_ROW = 4, FIRST_CLASS = 1 };
    if (summary->free.blocks)
        fprintf(page->out, "\n%sFree by size%s\n%s%12s%12s%s\n", page->style.bold, page->style.plain,
                page->style.dim, "chunks", "free", page->style.plain);
    for (unsigned first = FIRST_CLASS; first + CLASSES_PER_ROW < LENGTH(summary->free_by_class);
         first += CLASSES_PER_ROW) {
        struct amount sum = {0};
        for (unsigned i = first; i < first + CLASSES_PER_ROW; i++) {
            sum.blocks += summary->free_by_class[i].blocks;
            sum.bytes += summary->free_by_class[i].bytes;
        }
        if (sum.blocks)
            fprintf(page->out, "%12s%12s  under %s\n", human_count(sum.blocks).text,
                    human_bytes(sum.bytes).text,
                    human_bytes((uint64_t)1 << (first + CLASSES_PER_ROW - 1)).text);
    }
}

static void put_arenas(const struct page *page, const struct snapshot_summary *summary)
{
    struct human space;
    fprintf(page->out, "\n%sArenas%s\n%s%12s%12s%12s%12s%12s%s\n", page->style.bold, page->style.plain,
            page->style.dim, "size", "used", "free", "free share", "resident", page->style.plain);
    vector_for_each(arena, &summary->arenas) {
        uint64_t size = arena->of[ARENA_SYSTEM_BYTES],
                 unused = arena->of[ARENA_FREE_BYTES] + arena->of[ARENA_CACHED_BYTES];
        if (!size)
            continue;
        fprintf(page->out, "%12s%12s%12s%11.0f%%%12s  ", human_bytes(size).text,
                human_bytes(arena->of[ARENA_USED_BYTES]).text, human_bytes(unused).text,
                percentage(unused, size),
                arena->knows_resident ? bytes_or_dash(arena->of[ARENA_RESIDENT_BYTES], &space) : "unknown");
        if (arena->kind == ARENA_THREADS)
            fprintf(page->out, "arena %" PRIu64, arena->number);
        else
            fputs(arena->kind == ARENA_MAIN ? "main arena" : "blocks with mappings of their own", page->out);
        if (page->profile->traces.count - page->profile->has_base > 1)
            fprintf(page->out, ", in %" PRIu64, arena->pid);
        fputc('\n', page->out);
    }
    fprintf(page->out, "  %s%s more is anonymous memory outside the heap.%s\n", page->style.dim,
            human_bytes(summary->other_bytes).text, page->style.plain);
}

void snapshot_put_text(const struct page *page)
{
    const struct report *report = page->report;
    struct snapshot_summary summary;
    snapshot_summary_init(&summary, report);
    put_totals(page, &summary);
    const struct summary_row *types = summary.types.rows.items;
    if (!report->tree && !report->reverse) {
        if (summary.types.rows.count != 1 || !text_equal(types->name, GROUP_UNTYPED))
            put_rows(page, "type", &summary.types);
        put_rows(page, "size", &summary.sizes);
    }
    if (!report->leak_only && report->cost != COST_UNREACHABLE) {
        put_free_sizes(page, &summary);
        put_arenas(page, &summary);
    }
    snapshot_summary_deinit(&summary);
}
