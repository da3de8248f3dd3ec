#include "preload/unwind/registered.h"

#include "share/elf/eh_frame.h"
#include "share/util/hash.h"

enum { PROBES = 8, LONGEST_ENTRY = 1 << 20 };

// Returns the size of the CIE or FDE at an address, or 0 at the end of a section or of readable memory.
static size_t entry_size(struct page_cache *pages, uintptr_t entry)
{
    uint32_t length = 0;
    if (entry && range_is_readable_cached(pages, entry, sizeof length))
        __builtin_memcpy(&length, (const void *)entry, sizeof length);
    bool is_whole = length >= sizeof(uint32_t) && length <= LONGEST_ENTRY &&
                    range_is_readable_cached(pages, entry, sizeof length + length);
    return is_whole ? sizeof length + length : 0;
}

// Returns the address of a readable FDE's CIE, or 0 if the entry is a CIE itself.
static uintptr_t common_entry_of(uintptr_t entry)
{
    uint32_t distance;
    __builtin_memcpy(&distance, (const uint32_t *)entry + 1, sizeof distance);
    return distance ? entry + sizeof(uint32_t) - distance : 0;
}

// Returns the bytes from an FDE's CIE to its own end, or none unless both can be read.
static struct cursor bytes_of(struct page_cache *pages, uintptr_t entry)
{
    size_t size = entry_size(pages, entry);
    uintptr_t common = size ? common_entry_of(entry) : 0;
    bool is_sound = common && common < entry && entry_size(pages, common);
    return cursor_over((const void *)(is_sound ? common : entry), is_sound ? entry + size - common : 0);
}

unwind_rule registered_rule(const struct registered_functions *table, uintptr_t pc)
{
    unwind_rule rule = rule_guessed();
    for (uint32_t i = atomic_load(&table->used); i-- > 0 && rule == rule_guessed();) {
        const struct registered_function *slot = &table->slots[i];
        uintptr_t entry = pc < slot->end && pc >= slot->start ? slot->entry : 0;
        // The FDE itself has the last word, in case the slot has been reused meanwhile.
        if (entry)
            rule = eh_frame_entry_rule(bytes_of(&(struct page_cache){0}, entry), entry, pc);
    }
    return rule;
}

// Returns the slot that holds `held`, among those in which `entry` may lie, after storing `entry` in it.
static struct registered_function *take_slot(struct registered_functions *table, uintptr_t entry,
                                             uintptr_t held)
{
    uint64_t hash = hash_pair(hash_pair(entry, 0), 0);
    uint32_t limit = held ? atomic_load(&table->used) : REGISTERED_SLOTS;
    for (uint32_t first = 0, size = REGISTERED_FIRST_SIZE; first < limit; first += size, size *= 2) {
        for (uint32_t probe = 0; probe < PROBES; probe++) {
            struct registered_function *slot = &table->slots[first + (hash + probe) % size];
            if (slot->entry != held ||
                !atomic_compare_exchange_strong(&slot->entry, &(uintptr_t){held}, entry))
                continue;
            for (uint32_t used = atomic_load(&table->used); used < first + size;) {
                if (atomic_compare_exchange_weak(&table->used, &used, first + size))
                    break;
            }
            return slot;
        }
    }
    return NULL;
}

static struct registered_function *find_slot(struct registered_functions *table, uintptr_t entry)
{
    return take_slot(table, entry, entry);
}

struct change {
    struct registered_functions *table;
    struct registered_listener listener;
    bool adds;
    struct page_cache pages;
};

static void vacate(struct change *change, struct registered_function *slot)
{
    uintptr_t start = slot->start, end = atomic_exchange(&slot->end, 0);
    slot->entry = 0;
    if (end)
        change->listener.changed(change->listener.context, start, end);
}

static enum registered_result change_function(struct change *change, uintptr_t entry)
{
    struct registered_function *slot = find_slot(change->table, entry);
    uintptr_t start = 0;
    uint64_t size =
        change->adds ? eh_frame_entry_function(bytes_of(&change->pages, entry), entry, &start) : 0;
    if (slot && size && slot->start == start && slot->end == start + size)
        return REGISTERED_BEFORE;
    if (slot)
        vacate(change, slot);
    if (start + size <= start)
        return REGISTERED_NEW;
    if (!(slot = take_slot(change->table, entry, 0)))
        return REGISTERED_IN_PART;
    slot->start = start;
    slot->end = start + size;
    change->listener.changed(change->listener.context, start, start + size);
    return REGISTERED_NEW;
}

// These two return the worst result of any function.
static enum registered_result change_section(struct change *change, uintptr_t section)
{
    enum registered_result worst = REGISTERED_NEW;
    for (uintptr_t entry = section, size; (size = entry_size(&change->pages, entry)); entry += size) {
        if (!common_entry_of(entry))
            continue;
        enum registered_result result = change_function(change, entry);
        worst = MAXIMUM(worst, result);
        if (entry == section)
            break;
    }
    return worst;
}

static enum registered_result change_list(struct change *change, uintptr_t list)
{
    enum registered_result worst = REGISTERED_NEW;
    for (; list && range_is_readable_cached(&change->pages, list, sizeof list) && word_at(list);
         list += sizeof list) {
        enum registered_result result = change_section(change, word_at(list));
        worst = MAXIMUM(worst, result);
    }
    return worst;
}

// A list gets a slot without code, since the call that removes it does not say what it is.
enum registered_result registered_add(struct registered_functions *table, uintptr_t data, bool is_list,
                                      struct registered_listener listener)
{
    struct change change = {table, listener, true};
    if (!is_list)
        return change_section(&change, data);
    if (data && !find_slot(table, data) && !take_slot(table, data, 0))
        return REGISTERED_IN_PART;
    return change_list(&change, data);
}

void registered_remove(struct registered_functions *table, uintptr_t data,
                       struct registered_listener listener)
{
    struct change change = {table, listener, false};
    struct registered_function *slot = data ? find_slot(table, data) : NULL;
    if (slot && !slot->end) {
        vacate(&change, slot);
        change_list(&change, data);
    } else {
        change_section(&change, data);
    }
}
