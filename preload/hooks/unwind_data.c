#include "preload/hooks/unwind_data.h"

#include "preload/events/notes.h"
#include "preload/events/thread.h"
#include "share/protocol/unwind_calls.h"

static bool have_table(struct session *session)
{
    struct registered_functions *mapped = session->registered ? NULL : map_private(sizeof *mapped);
    if (mapped)
        SYSCALL(madvise, mapped, sizeof *mapped, MADV_NOHUGEPAGE);
    if (mapped &&
        !atomic_compare_exchange_strong(&session->registered, &(struct registered_functions *){NULL}, mapped))
        unmap(mapped, sizeof *mapped);
    if (session->registered)
        session->code.registered = session->registered;
    return session->registered != NULL;
}

static enum registered_result add(struct recorder *recorder, uintptr_t data, bool is_list)
{
    struct session *session = recorder->session;
    enum registered_result result =
        have_table(session) ? code_map_register(&session->code, data, is_list) : REGISTERED_IN_PART;
    if (result == REGISTERED_IN_PART)
        record_note(
            recorder,
            "the tracking library has no room for more unwind data, so stacks may end in generated code");
    return result;
}

void hook_unwind_data(struct call *call)
{
    enum { TIMEOUT_MS = 1000 };
    // The search reads what this call is about to free.
    if (call->datum == UNWIND_DEREGISTER)
        WAIT_WHILE(atomic_load(&recording.searches_unwind_data), TIMEOUT_MS);
    struct recorder *recorder = thread_enter(THIS_FRAME());
    if (!recorder)
        return;
    thread_mark_recording(recorder->thread);
    if (call->datum == UNWIND_DEREGISTER)
        code_map_deregister(&recorder->session->code, call->arguments[0]);
    else
        add(recorder, call->arguments[0], call->datum == UNWIND_REGISTER_LIST);
    thread_leave(recorder);
}

// libgcc keeps one of these for each registration: up to gcc 12 in two lists, and since then in B-trees.
struct libgcc_object {
    uintptr_t first_pc, text_base, data_base;
    uintptr_t data; // once it is sorted, this points to a structure that starts with the data's address
    uintptr_t flags, next;
};

enum { OBJECT_IS_SORTED = 1, OBJECT_IS_LIST = 2 };

enum { NODE_INNER, NODE_LEAF, INNER_ENTRIES = 15, LEAF_ENTRIES = 10, MOST_LEVELS = 8 };

struct libgcc_node {
    uintptr_t lock;
    uint32_t count, type;
    // An inner node's entries have two words and a leaf's three, of which the last is a pointer.
    uintptr_t words[2 * INNER_ENTRIES];
};

struct search {
    struct recorder *recorder;
    struct page_cache pages;
    uint32_t steps_left; // what is not libgcc's may have any shape
};

static bool can_read(struct search *search, uintptr_t address, size_t size)
{
    return address && address % sizeof address == 0 && !(address >> MACHINE_ADDRESS_BITS) &&
           search->steps_left && search->steps_left-- &&
           range_is_readable_cached(&search->pages, address, size);
}

// Returns the next object of its list, or 0 if this is no object or has been seen.
static uintptr_t take_object(struct search *search, uintptr_t address)
{
    if (!can_read(search, address, sizeof(struct libgcc_object)))
        return 0;
    struct libgcc_object object = *(const volatile struct libgcc_object *)address;
    if (object.text_base || object.data_base || !object.first_pc || !object.data)
        return 0;
    if (object.flags & OBJECT_IS_SORTED)
        object.data = can_read(search, object.data, sizeof object.data) ? word_at(object.data) : 0;
    if (!range_is_readable_cached(&search->pages, object.data, 1))
        return 0;
    return add(search->recorder, object.data, object.flags & OBJECT_IS_LIST) == REGISTERED_NEW ? object.next
                                                                                               : 0;
}

static void take_tree(struct search *search, uintptr_t address, unsigned level)
{
    const volatile struct libgcc_node *node = (const struct libgcc_node *)address;
    if (level == MOST_LEVELS || !can_read(search, address, sizeof *node))
        return;
    uint32_t count = node->count, type = node->type;
    for (uint32_t i = 0; type == NODE_INNER && count <= INNER_ENTRIES && i < count; i++)
        take_tree(search, node->words[2 * i + 1], level + 1);
    for (uint32_t i = 0; type == NODE_LEAF && count <= LEAF_ENTRIES && i < count; i++)
        take_object(search, node->words[3 * i + 2]);
}

// libgcc's own lookup takes a lock and calls malloc, and its variables have no symbols. But it has few, so
// each is tried as a list and as a tree. Nothing counts unless it leads to a well-formed FDE.
void unwind_data_search(struct recorder *recorder, const struct loaded_module *module)
{
    enum { MOST_VARIABLE_BYTES = 16 << 10 };
    const Elf64_Phdr *segment = NULL;
    struct search search = {recorder, .steps_left = 4 * REGISTERED_SLOTS};
    if (!module_symbol(module, UNWIND_MARKER).address)
        return;
    atomic_store(&recording.searches_unwind_data, true);
    while ((segment = elf_next_segment(&module->segments, segment, PT_LOAD, PF_R | PF_W))) {
        uintptr_t start = module->segments.bias + segment->p_vaddr;
        uintptr_t end =
            segment->p_memsz - segment->p_filesz <= MOST_VARIABLE_BYTES ? start + segment->p_memsz : 0;
        for (uintptr_t at = ROUND_UP(start + segment->p_filesz, sizeof at); at + sizeof at <= end;
             at += sizeof at) {
            uintptr_t pointer = word_at(at);
            if (pointer < page_size ||
                pointer - module->image.start < module->image.end - module->image.start)
                continue;
            take_tree(&search, pointer, 0);
            while (pointer)
                pointer = take_object(&search, pointer);
        }
    }
    atomic_store(&recording.searches_unwind_data, false);
}
