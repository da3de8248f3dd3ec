#include "reader/analysis/account.h"

enum { MOST_STATEMENTS = 512 };

const char *const holder_keys[HOLDERS] = {"live_blocks", "allocator", "anonymous", "files",
                                          "shared",      "stacks",    "profiler",  "unexplained"};

const char *const holder_titles[HOLDERS] = {"live blocks that we saw", "the allocator, beyond them",
                                            "other anonymous memory",  "files",
                                            "shared memory",           "stacks",
                                            "memattach's own",         "unexplained"};

// No machine has more, and sums of such cannot overflow.
static int64_t bounded(uint64_t bytes)
{
    return (int64_t)MINIMUM(bytes, (uint64_t)1 << 56);
}

// Keeps one statement in each of so many equal stretches of time.
static void thin_out(struct rss_account *account)
{
    struct statement *statements = account->statements.items;
    uint64_t grain_us =
        (vector_last(&account->statements)->time_us - statements->time_us) / (MOST_STATEMENTS / 2) + 1;
    size_t kept = 1;
    for (size_t i = 1; i < account->statements.count; i++) {
        if (statements[i].time_us - statements[kept - 1].time_us >= grain_us)
            statements[kept++] = statements[i];
    }
    account->statements.count = MINIMUM(kept, MOST_STATEMENTS - 1);
}

void account_add_statement(struct rss_account *account, uint64_t time_us, bool is_in_window)
{
    const uint64_t *parts = account->parts;
    int64_t allocator = bounded(parts[ACCOUNT_ALLOCATOR]), live = bounded(parts[ACCOUNT_LIVE]);
    struct statement statement = {time_us,
                                  bounded(parts[ACCOUNT_RSS]),
                                  {[HOLDER_BLOCKS] = MINIMUM(live, allocator),
                                   [HOLDER_ALLOCATOR] = allocator - MINIMUM(live, allocator),
                                   [HOLDER_ANONYMOUS] = bounded(parts[ACCOUNT_ANONYMOUS]),
                                   [HOLDER_FILES] = bounded(parts[ACCOUNT_FILES]),
                                   [HOLDER_SHARED] = bounded(parts[ACCOUNT_SHARED]),
                                   [HOLDER_STACKS] = bounded(parts[ACCOUNT_STACKS]),
                                   [HOLDER_PROFILER] = bounded(parts[ACCOUNT_PROFILER])},
                                  live > allocator};
    statement.held[HOLDER_UNEXPLAINED] = statement.rss;
    for (enum rss_holder holder = 0; holder < HOLDER_UNEXPLAINED; holder++)
        statement.held[HOLDER_UNEXPLAINED] -= statement.held[holder];
    if (!is_in_window)
        account->statements.count = 0;
    if (account->statements.count == MOST_STATEMENTS)
        thin_out(account);
    vector_push(&account->statements, statement);
    account->is_estimated |= parts[ACCOUNT_IS_ESTIMATED] != 0;
}

bool account_shows_fragmentation(const struct rss_account *account, uint64_t allocated_bytes)
{
    enum { NOTABLE_BYTES = 8 << 20, MOST_OVERHEAD_FACTOR = 8 };
    int64_t kept = account->statements.count ? account_growth(account, HOLDER_ALLOCATOR) : 0;
    return kept > NOTABLE_BYTES && kept > account_rss_growth(account) / 2 &&
           (uint64_t)kept / MOST_OVERHEAD_FACTOR < allocated_bytes;
}
