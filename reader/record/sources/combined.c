#include "reader/record/sources/combined.h"

#include "share/protocol/wire.h"

enum { LARGEST_HEADER = 128 };

struct combined *combined_new(struct sums *heap_sums, uint64_t sample_interval)
{
    struct combined *combined = must_calloc(1, sizeof *combined);
    combined->sample_interval = sample_interval;
    sums_init_copy(&combined->sums, heap_sums);
    containers_init(&combined->containers);
    blocks_init(&combined->backings);
    blocks_init(&combined->loans);
    return combined;
}

void combined_free(struct combined *combined)
{
    if (!combined)
        return;
    sums_deinit(&combined->sums);
    containers_deinit(&combined->containers);
    blocks_deinit(&combined->backings);
    blocks_deinit(&combined->loans);
    free(combined);
}

void combined_add_source(struct combined *combined, enum source source, struct blocks *blocks)
{
    uint64_t position = 0;
    combined->sources |= (uint64_t)1 << source;
    combined->containers.sources[source].blocks = blocks;
    for (const struct block *block; (block = blocks_next(blocks, &position));)
        containers_add(&combined->containers, source, block);
}

static uint64_t key_of(enum source source, const struct block *block)
{
    return wire_tag(source, 0, block->address);
}

// Returns what is left of a block's weighted bytes once it has lent this many of its own.
static uint64_t remainder_of(const struct combined *combined, const struct block *block, uint64_t lent)
{
    uint64_t bytes = weight_of(block, combined->sample_interval).bytes, size = block->size;
    if (lent >= size)
        return 0;
    return bytes == size ? size - lent : (uint64_t)((double)bytes * ((double)(size - lent) / (double)size));
}

struct weight combined_weight(struct combined *combined, enum source source, const struct block *block)
{
    struct weight weight = weight_of(block, combined->sample_interval);
    const struct block *entry = blocks_find(&combined->backings, key_of(source, block));
    return entry ? (struct weight){block_bucket(entry) ? 0 : weight.count,
                                   remainder_of(combined, block, entry->size)}
                 : weight;
}

static void add_allocation(struct combined *combined, const struct block *block)
{
    struct weight weight = weight_of(block, combined->sample_interval);
    sums_add_alloc(&combined->sums, block_bucket(block), weight.count, weight.bytes, block->allocated_us);
}

struct sums *combined_sums(struct combined *combined)
{
    if (combined->pending.address)
        add_allocation(combined, &combined->pending);
    combined->pending.address = 0;
    return &combined->sums;
}

// `bytes` is negative when they come back.
static void add_lent(struct combined *combined, const struct block *backing, uint64_t count, uint64_t bytes,
                     uint64_t now_us)
{
    sums_add_free(combined_sums(combined), block_bucket(backing), count, bytes, backing->allocated_us,
                  (struct free_info){now_us, .reason = REASON_LENT});
}

static void change_loan(struct combined *combined, const struct block *backing, struct block *entry,
                        uint64_t lent, uint64_t now_us)
{
    add_lent(combined, backing, 0,
             remainder_of(combined, backing, entry->size) - remainder_of(combined, backing, lent), now_us);
    entry->size = lent;
}

// Takes back the allocation of a block that a layer has passed on, and leaves only its header.
static void retract(struct combined *combined, enum source source, const struct block *backing, uint64_t lent,
                    uint64_t now_us)
{
    struct weight weight = weight_of(backing, combined->sample_interval);
    uint64_t left = remainder_of(combined, backing, lent);
    if (source == SOURCE_HEAP && backing->address == combined->pending.address) {
        combined->pending.address = 0;
        sums_add_alloc(&combined->sums, block_bucket(backing), 0, left, now_us);
    } else if (backing->allocated_us >= *vector_last(&combined->sums.chunk_starts)) {
        sums_add_alloc(combined_sums(combined), block_bucket(backing), -weight.count, left - weight.bytes,
                       now_us);
    } else {
        add_lent(combined, backing, weight.count, weight.bytes - left, now_us);
    }
}

static void lend(struct combined *combined, enum source source, const struct block *backing, uint64_t size,
                 uint64_t now_us)
{
    struct block *entry = blocks_find(&combined->backings, key_of(source, backing)), replaced;
    if (entry) {
        change_loan(combined, backing, entry, entry->size + size, now_us);
        return;
    }
    bool is_passed_on = size + MINIMUM(size, LARGEST_HEADER) >= backing->size;
    struct block fresh = {key_of(source, backing), is_passed_on ? size : 0, is_passed_on};
    if (is_passed_on)
        retract(combined, source, backing, size, now_us);
    else
        change_loan(combined, backing, &fresh, size, now_us);
    blocks_put(&combined->backings, fresh, &replaced);
}

// Returns the smallest block of another source that contains this one, or NULL. Of equal blocks, a layer's
// has borrowed from the heap's.
static const struct block *find_backing(struct combined *combined, enum source own, const struct block *block,
                                        enum source *source)
{
    const struct block *best = NULL;
    for (uint64_t rest = combined->sources & ~((uint64_t)1 << own); rest; rest &= rest - 1) {
        enum source other = (enum source)__builtin_ctzll(rest);
        const struct block *found =
            other == SOURCE_HEAP && combined->pending.address && block_contains(&combined->pending, block)
                ? blocks_find(combined->containers.sources[other].blocks, combined->pending.address)
                : containers_find(&combined->containers, other, block);
        if (found && (!best || found->size < best->size ||
                      (found->size == best->size && found->allocated_us >= best->allocated_us))) {
            best = found;
            *source = other;
        }
    }
    return best;
}

static void borrow(struct combined *combined, enum source own, const struct block *block)
{
    enum source source = SOURCE_HEAP;
    const struct block *backing = find_backing(combined, own, block, &source);
    if (!backing || wire_reports_cover(backing->size, combined->sample_interval))
        return;
    struct block replaced;
    lend(combined, source, backing, weight_of(block, combined->sample_interval).bytes, block->allocated_us);
    blocks_put(&combined->loans,
               (struct block){key_of(own, block), backing->address, source, backing->allocated_us},
               &replaced);
}

// The backing may have been freed first, and its address may belong to another block by now.
static void repay(struct combined *combined, const struct block *loan, uint64_t size, uint64_t now_us)
{
    enum source source = block_bucket(loan);
    const struct block *backing = blocks_find(combined->containers.sources[source].blocks, loan->size);
    struct block *entry = backing && backing->allocated_us == loan->allocated_us
                              ? blocks_find(&combined->backings, key_of(source, backing))
                              : NULL;
    if (entry)
        change_loan(combined, backing, entry, entry->size - MINIMUM((uint64_t)entry->size, size), now_us);
}

void combined_count_allocation(struct combined *combined, enum source source, const struct block *block)
{
    containers_add(&combined->containers, source, block);
    if (source != SOURCE_HEAP)
        borrow(combined, source, block);
    combined_sums(combined);
    if (source == SOURCE_HEAP)
        combined->pending = *block;
    else
        add_allocation(combined, block);
}

void combined_count_free(struct combined *combined, enum source source, const struct block *block,
                         struct free_info info)
{
    struct weight weight = weight_of(block, combined->sample_interval), left = weight;
    struct block entry, loan;
    // A layer reports a resize after malloc has, and the old block must not count together with the new one.
    if (source == SOURCE_HEAP || info.reason != REASON_REALLOC)
        combined_sums(combined);
    containers_remove(&combined->containers, source, block);
    if (blocks_take(&combined->backings, key_of(source, block), &entry)) {
        left.bytes = remainder_of(combined, block, entry.size);
        if (block_bucket(&entry)) {
            left.count = 0;
            info = (struct free_info){info.now_us, .reason = REASON_LENT};
        }
    }
    sums_add_free(&combined->sums, block_bucket(block), left.count, left.bytes, block->allocated_us, info);
    if (source != SOURCE_HEAP && blocks_take(&combined->loans, key_of(source, block), &loan))
        repay(combined, &loan, weight.bytes, info.now_us);
}

// A layer that passes its blocks on to malloc reports each free just before malloc does.
void combined_count_older_free(struct combined *combined, enum source source, uint64_t address)
{
    combined->older_frees +=
        source == combined->last_older_source || combined->last_older_address - address > LARGEST_HEADER;
    combined->last_older_source = source;
    combined->last_older_address = address;
}

void combined_cover(struct combined *combined, uint64_t address, uint64_t size, uint64_t now_us)
{
    const struct block *backing = blocks_find(combined->containers.sources[SOURCE_HEAP].blocks, address);
    if (backing && size <= backing->size)
        lend(combined, SOURCE_HEAP, backing, size, now_us);
}
