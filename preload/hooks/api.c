#include "preload/hooks/api.h"

#include "preload/events/pauses.h"
#include "preload/events/record.h"
#include "share/util/hash.h"

#define MEMATTACH_TYPES_ONLY_
#include "share/include/memattach.h"

#include <string.h>

enum { FIRST_SOURCE = FIRST_POOL_SOURCE + MAX_POOL_SPECS, SOURCES = MAX_SOURCES - FIRST_SOURCE };

static struct source_slot {
    _Atomic uint64_t hash; // of the source's name; 0 while the slot is free
    _Atomic bool is_announced;
} sources[SOURCES];

void api_forget_sources(void)
{
    memset(sources, 0, sizeof sources);
}

// Returns 0 if there is no room for another source. Threads that meet a new name at the same time each
// announce it.
static uint8_t source_named(struct recorder *recorder, const char *name)
{
    uint64_t hash = hash_bytes(0, name, strnlen(name, SOURCE_NAME_SIZE - 1)) | 1;
    for (size_t i = 0; i < SOURCES; i++) {
        struct source_slot *slot = &sources[i];
        uint64_t known = atomic_load_explicit(&slot->hash, memory_order_relaxed);
        if (known != hash &&
            (known || (!atomic_compare_exchange_strong(&slot->hash, &known, hash) && known != hash)))
            continue;
        if (unlikely(!atomic_load_explicit(&slot->is_announced, memory_order_acquire))) {
            record_text(recorder, WIRE_SOURCE, FIRST_SOURCE + i, name);
            atomic_store_explicit(&slot->is_announced, true, memory_order_release);
        }
        return FIRST_SOURCE + i;
    }
    _Static_assert(SOURCES == 32, "the note below");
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
        record_new_block(recorder, layer, old_block, block);
    } else if (old_block && !block->size) {
        record_free(recorder, layer, old_block);
    }
}

// A request from a newer header is ignored.
static int entry(int request, const char *name, const void *pool, const void *old_block, const void *block,
                 size_t size)
{
    if (request == MEMATTACH_PAUSE_ || request == MEMATTACH_RESUME_) {
        pauses_change(request == MEMATTACH_PAUSE_, size);
        return 0;
    }
    struct recorder *recorder = thread_enter(THIS_FRAME());
    if (!recorder)
        return 0;
    // Recording stays on after memattach is killed, so the reader's flag is checked too.
    int answer = request == MEMATTACH_IS_RECORDING_ && !recorder->session->channel.header->finished;
    if (request == MEMATTACH_MARK_ && name && *name) {
        record_text(recorder, WIRE_MARK, 0, name);
    } else if (request >= MEMATTACH_ALLOC_ && request <= MEMATTACH_RESET_) {
        struct layer layer = {source_named(recorder, name && *name ? name : "pool")};
        struct new_block reported = {(uintptr_t)block, size, .pool = pool ? (uintptr_t)pool : NAMELESS_POOL};
        if (layer.source)
            record_request(recorder, THIS_FRAME(), request, layer, (uintptr_t)old_block, &reported);
    }
    thread_leave(recorder);
    return answer;
}

// The note holds the distance from its own content to the link.
static void connect_link(struct recorder *recorder, const struct loaded_module *module, struct cursor note)
{
    uintptr_t address = (uintptr_t)note.at;
    address += (uintptr_t)sign_extend(cursor_fixed(&note, 4), 32);
    struct memattach_link_ *link = (struct memattach_link_ *)address;
    if (note.failed || address % sizeof(void *) ||
        !(module_protection(module, address, sizeof *link) & PROT_WRITE))
        return;
    pauses_init(recorder->session->settings.loader_debug);
    // memattach.h stores and loads these two in the opposite order, so one side sees the other's store.
    __atomic_store_n(&link->entry, entry, __ATOMIC_SEQ_CST);
    if (pauses_add_counter(__atomic_load_n(&link->pauses_below_thread, __ATOMIC_SEQ_CST)))
        pauses_count(recorder->thread);
}

void api_connect(struct recorder *recorder, const struct loaded_module *module)
{
    static const char owner[] = "memattach";
    enum { LINK_NOTE = 1 };
    for (const Elf64_Phdr *segment = NULL;
         (segment = elf_next_segment(&module->segments, segment, PT_NOTE, 0));) {
        struct cursor notes = module_content(module, segment);
        for (struct elf_note note; elf_note_next(&notes, &note);) {
            if (note.type == LINK_NOTE && cursor_left(&note.owner) == sizeof owner &&
                memcmp(note.owner.at, owner, sizeof owner) == 0)
                connect_link(recorder, module, note.content);
        }
    }
}
