// The text report's end: where the RSS went, and which other layers there are to look at.
#include "reader/report/text/page.h"
#include "share/util/text.h"

enum { CURVE_WIDTH = 20, TITLE_WIDTH = 28 };

static struct human signed_bytes(int64_t bytes, const char *plus)
{
    struct human text;
    snprintf(text.text, sizeof text.text, "%s%.32s",
             bytes < 0 ? "-"
             : bytes   ? plus
                       : "",
             human_bytes((uint64_t)llabs(bytes)).text);
    return text;
}

// HOLDERS stands for the RSS. All curves have the scale of the largest swing, so that small ones look small.
static void put_curve(const struct page *page, enum rss_holder holder, uint64_t scale)
{
    const struct rss_account *account = &page->profile->account;
    struct timeline timeline = {0};
    uint64_t values[CURVE_WIDTH];
    int64_t lowest = INT64_MAX;
    vector_for_each(statement, &account->statements)
        lowest = MINIMUM(lowest, holder == HOLDERS ? statement->rss : statement->held[holder]);
    vector_for_each(statement, &account->statements) {
        int64_t bytes = holder == HOLDERS ? statement->rss : statement->held[holder];
        timeline_add(&timeline, (struct moment){statement->time_us - account->statements.items->time_us,
                                                {(uint64_t)(bytes - lowest)}});
    }
    timeline_sample(&timeline, CURVE_HEAP, values, CURVE_WIDTH);
    fprintf(page->out, "  %s", page->style.accent);
    style_put_scaled_curve(&page->style, page->out, values, CURVE_WIDTH, scale);
    fputs(page->style.plain, page->out);
    vector_deinit(&timeline.moments);
}

static uint64_t rss_swing(const struct rss_account *account)
{
    int64_t lowest = INT64_MAX, highest = 0;
    vector_for_each(statement, &account->statements) {
        lowest = MINIMUM(lowest, statement->rss);
        highest = MAXIMUM(highest, statement->rss);
    }
    return (uint64_t)(highest - lowest);
}

static void put_row(const struct page *page, const char *title, enum rss_holder holder)
{
    enum { FEWEST_FOR_A_CURVE = 4 };
    const struct rss_account *account = &page->profile->account;
    const struct statement *first = account->statements.items, *last = vector_last(&account->statements);
    int64_t from = holder == HOLDERS ? first->rss : first->held[holder];
    int64_t to = holder == HOLDERS ? last->rss : last->held[holder];
    if (!from && !to && holder != HOLDER_UNEXPLAINED)
        return;
    fprintf(page->out, "  %s%-*s %10s %10s %11s%s", holder == HOLDERS ? page->style.bold : "", TITLE_WIDTH,
            title, signed_bytes(from, "").text, signed_bytes(to, "").text, signed_bytes(to - from, "+").text,
            page->style.plain);
    if (account->statements.count >= FEWEST_FOR_A_CURVE)
        put_curve(page, holder, rss_swing(account));
    fputc('\n', page->out);
}

static bool has_source(const struct profile *profile, const char *name)
{
    vector_for_each(source, &profile->sources) {
        if (text_equal(profile_text(profile, source->name), name))
            return true;
    }
    return false;
}

static const char *where_to_look(const struct page *page)
{
    if (has_source(page->profile, "faults"))
        return report_is_of(page->report, "faults") ? "" : " --source=faults shows who touched it.";
    if (has_source(page->profile, "mmap"))
        return " --source=mmap shows who mapped it; to see who touches it, record with --track=faults.";
    return " To see whose it is, record with --track=mmap,faults.";
}

static void put_verdict(const struct page *page)
{
    enum { NOTABLE_BYTES = 8 << 20 };
    const struct profile *profile = page->profile;
    const struct rss_account *account = &profile->account;
    const struct style *style = &page->style;
    int64_t anonymous = account_growth(account, HOLDER_ANONYMOUS);
    if (report_shows_fragmentation(page->report))
        fprintf(page->out,
                "%sMost of the growth is memory that the allocator keeps beyond the live blocks: this is "
                "fragmentation, not a leak.%s\nWith glibc, try fewer arenas (MALLOC_ARENA_MAX=2), or call "
                "malloc_trim(0) after a burst of frees.\n",
                style->warning, style->plain);
    else if (anonymous > NOTABLE_BYTES && anonymous > account_rss_growth(account) / 2)
        fprintf(page->out, "Most of the growth is %s.%s\n",
                has_source(profile, "heap") ? "not malloc's" : "outside glibc's heaps", where_to_look(page));
    fputs(style->dim, page->out);
    if (profile->traces.items[0].attached && has_source(profile, "heap"))
        fputs("Blocks older than the attach count as the allocator's.\n", page->out);
    if (vector_last(&account->statements)->has_absent_blocks)
        fputs("Not all of the live blocks are resident: some were never touched, or are swapped out.\n",
              page->out);
    if (account->is_estimated)
        fputs("The address space is large, so anonymous memory is divided up from a sample of its pages.\n",
              page->out);
    fputs(style->plain, page->out);
}

void page_put_account(const struct page *page)
{
    const struct profile *profile = page->profile;
    const struct rss_account *account = &profile->account;
    if (account->statements.count < 2)
        return;
    AUTO_FREE char *first = must_asprintf("at %s", human_duration(account->statements.items->time_us).text);
    AUTO_FREE char *last =
        must_asprintf("at %s", human_duration(vector_last(&account->statements)->time_us).text);
    fprintf(page->out, "\n%s%-*s%s %10s %10s %11s\n", page->style.bold, TITLE_WIDTH + 2, "Where the RSS went",
            page->style.plain, profile->start_us ? first : "at first", last, "change");
    for (enum rss_holder holder = 0; holder < HOLDERS; holder++)
        put_row(page,
                holder == HOLDER_ALLOCATOR && !has_source(profile, "heap") ? "the allocator's heaps"
                                                                           : holder_titles[holder],
                holder);
    put_row(page, "RSS", HOLDERS);
    put_verdict(page);
}

void page_put_other_sources(const struct page *page)
{
    const struct profile *profile = page->profile;
    const char *lead = "\nOther layers, for --source:";
    vector_for_each(source, &profile->sources) {
        AUTO_FREE char *name = text_printable(profile_text(profile, source->name));
        if (source->name == profile->source || !source->live_bytes)
            continue;
        fprintf(page->out, "%s %s (%s)", lead, name, human_bytes(source->live_bytes).text);
        lead = ",";
    }
    fputs(*lead == ',' ? ". They overlap, so do not add them up.\n" : "", page->out);
}
