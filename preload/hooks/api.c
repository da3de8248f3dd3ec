#include "preload/hooks/api.h"

#include "preload/loader.h"
#include "preload/record.h"
#include "preload/segments.h"
#include "share/util/cursor.h"
#include "share/util/hash.h"

#define MEMATTACH_TYPES_ONLY_
#include "share/include/memattach.h"

#include <string.h>

enum { FIRST_SOURCE = FIRST_POOL_SOURCE + MAX_POOL_SPECS, SOURCES = MAX_SOURCES - FIRST_SOURCE };
enum { MAX_COUNTERS = 32 };

static struct {
    struct source_slot {
        _Atomic uint64_t hash; // of its name; 0 while free
        _Atomic bool is_announced;
    } slots[SOURCES];
    _Atomic bool overflowed;
} sources;

// Where modules keep their count of pauses: the same distance below every thread's pointer.
static _Atomic size_t counters[MAX_COUNTERS];
// How far below that pointer static thread-local storage reaches; 0 until a module has a link.
static _Atomic size_t static_size;

static void find_static_size(const struct session *session)
{
    struct exports loader;
    size_t size = 0, alignment;
    if (static_size || !loader_exports_init(&loader, session))
        return;
    void (*ask)(size_t *, size_t *) =
        (__typeof__(ask))exports_find(&loader, "_dl_get_tls_static_info").address;
    if (ask)
        ask(&size, &alignment);
    static_size = size > GUEST_DESCRIPTOR_SIZE ? size - GUEST_DESCRIPTOR_SIZE : 0;
}

// False for a count that lies elsewhere in each thread. A thread's `other_pauses` stands in for those.
static bool add_counter(size_t distance)
{
    if (!distance || distance > static_size)
        return false;
    for (_Atomic size_t *counter = counters; counter < counters + MAX_COUNTERS; counter++) {
        size_t known = atomic_load(counter);
        if ((!known && atomic_compare_exchange_strong(counter, &known, distance)) || known == distance)
            return true;
    }
    return false;
}

void api_count_pauses(struct thread_state *self)
{
    int64_t pauses = self->other_pauses;
    for (size_t i = 0; i < MAX_COUNTERS && counters[i]; i++)
        pauses += *(const int *)(guest_thread_pointer() - counters[i]);
    self->pauses = (uint32_t)MAXIMUM(pauses, 0);
}

static void take_pause(int request, size_t distance)
{
    bool is_static = add_counter(distance);
    struct thread_state *self = thread_self();
    if (!self)
        return;
    if (!is_static && request == MEMATTACH_PAUSE_)
        self->other_pauses++;
    else if (!is_static && self->other_pauses)
        self->other_pauses--;
    api_count_pauses(self);
}

void api_forget_sources(void)
{
    memset(&sources, 0, sizeof sources);
}

// 0 where there is no room for another. Threads that meet a new name together each announce it.
static uint8_t source_named(struct recorder *recorder, const char *name)
{
    uint64_t hash = hash_bytes(0, name, strnlen(name, SOURCE_NAME_SIZE - 1)) | 1;
    for (size_t i = 0; i < SOURCES; i++) {
        struct source_slot *slot = &sources.slots[i];
        uint64_t known = atomic_load_explicit(&slot->hash, memory_order_relaxed);
        if (known != hash &&
            (known || (!atomic_compare_exchange_strong(&slot->hash, &known, hash) && known != hash)))
            continue;
        if (unlikely(!atomic_load_explicit(&slot->is_announced, memory_order_acquire))) {
            record_source(recorder, FIRST_SOURCE + i, name);
            atomic_store_explicit(&slot->is_announced, true, memory_order_release);
        }
        return FIRST_SOURCE + i;
    }
    _Static_assert(SOURCES == 32, "the note below");
    if (!atomic_exchange(&sources.overflowed, true))
        record_note(recorder, "pools are reported under more than 32 names; the further ones are left out");
    return 0;
}

static void record_request(struct recorder *recorder, uintptr_t frame, int request, struct layer layer,
                           uintptr_t old_block, struct new_block *block)
{
    if (request == MEMATTACH_RESET_) {
        record_reset(recorder, layer, block->pool);
    } else if (request == MEMATTACH_FREE_) {
        if (block->address)
            record_free(recorder, layer, block->address);
    } else if (block->address) {
        block->stack = record_stack_for(recorder, frame, old_block, block->size);
        if (old_block)
            record_resize(recorder, layer, old_block, block);
        else
            record_allocation(recorder, layer, block);
    } else if (old_block && !block->size) {
        record_free(recorder, layer, old_block);
    }
}

// A request from a newer header is ignored.
static int entry(int request, const char *name, const void *pool, const void *old_block, const void *block,
                 size_t size)
{
    if (request == MEMATTACH_PAUSE_ || request == MEMATTACH_RESUME_) {
        take_pause(request, size);
        return 0;
    }
    struct recorder *recorder = thread_enter(THIS_FRAME());
    if (!recorder)
        return 0;
    // The gate outlives a memattach that was killed.
    int answer = request == MEMATTACH_IS_RECORDING_ && !recorder->session->channel.header->finished;
    if (request == MEMATTACH_MARK_ && name && *name) {
        record_mark(recorder, name);
    } else if (request >= MEMATTACH_ALLOC_ && request <= MEMATTACH_RESET_) {
        struct layer layer = {source_named(recorder, name && *name ? name : "pool")};
        struct new_block reported = {(uintptr_t)block, size, .pool = pool ? (uintptr_t)pool : NAMELESS_POOL};
        if (layer.source)
            record_request(recorder, THIS_FRAME(), request, layer, (uintptr_t)old_block, &reported);
    }
    thread_leave(recorder);
    return answer;
}

static void connect_notes(struct recorder *recorder, const struct loaded_segments *segments,
                          struct cursor notes, size_t alignment)
{
    static const char owner[] = "memattach";
    enum { LINK_NOTE = 1, NOTE_HEADER_SIZE = 12 };
    while (cursor_left(&notes)) {
        uint64_t name_size = cursor_fixed(&notes, 4), size = cursor_fixed(&notes, 4);
        uint64_t type = cursor_fixed(&notes, 4);
        struct cursor name =
            cursor_take(&notes, ROUND_UP(NOTE_HEADER_SIZE + name_size, alignment) - NOTE_HEADER_SIZE);
        struct cursor content = cursor_take(&notes, ROUND_UP(size, alignment));
        if (notes.failed || type != LINK_NOTE || size < 4 || name_size != sizeof owner ||
            memcmp(name.at, owner, sizeof owner) != 0)
            continue;
        uintptr_t address = (uintptr_t)content.at;
        address += (uintptr_t)sign_extend(cursor_fixed(&content, 4), 32);
        struct memattach_link_ *link = (struct memattach_link_ *)address;
        if (address % sizeof(void *) || !(loaded_protection(segments, address, sizeof *link) & PROT_WRITE))
            continue;
        find_static_size(recorder->session);
        // In this order, and the header's in the other: one of us sees what the other stored.
        __atomic_store_n(&link->entry, entry, __ATOMIC_SEQ_CST);
        if (add_counter(__atomic_load_n(&link->pauses_below_thread, __ATOMIC_SEQ_CST)))
            api_count_pauses(recorder->thread);
    }
}

void api_connect(struct recorder *recorder, uintptr_t header)
{
    struct loaded_segments segments = loaded_segments_at(header);
    for (const Elf64_Phdr *segment = segments.first; segment < segments.end; segment++) {
        uintptr_t start = segments.bias + segment->p_vaddr;
        if (segment->p_type == PT_NOTE && loaded_protection(&segments, start, segment->p_filesz) & PROT_READ)
            connect_notes(recorder, &segments, cursor_over((const void *)start, segment->p_filesz),
                          segment->p_align == 8 ? 8 : 4);
    }
}
