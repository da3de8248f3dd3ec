// The lists have no symbols, and their place in the interpreter's state differs between releases. So a float
// is freed, and the word that then points to it is the head of the floats' list. The others lie at known
// distances from that. Each must show an entry of the right kind before any is freed, and none is closed that
// lies beyond the furthest to have done so.
#include "preload/runtimes/python/list_heads.h"

#include "preload/events/thread.h"
#include "preload/runtimes/python/layout.h"

#include <string.h>

enum shape {
    LINKED, // a pointer to the first entry, and a count
    ARRAY, // of pointers, and a count
    SINGLE, // a pointer
};

// A full garbage collection resets the floats' count before 3.14. The others keep theirs.
enum closed_count { NOT_CLOSABLE, AS_FINALIZED = -1, OVERFULL = 1 << 20 };

// Offsets are from the head of the floats' list. A count is an int, or from 3.14 a word.
struct list {
    enum shape shape;
    int16_t head, count;
    uint8_t link; // the offset of an entry's pointer to the next
    enum closed_count closed;
    bool has_keys; // key tables rather than objects
};

// Each table starts with the floats and the key tables. From 3.14 it ends with the furthest list.
enum { FLOATS, KEYS, MOST_LISTS = 16, LONGEST_ARRAY = 80 };

// clang-format off
#define OLD_LISTS(keys, keys_count, keys_closed, slice, sends, contexts) \
    {{LINKED, 0, -8, OBJECT_TYPE, OVERFULL}, {ARRAY, keys, keys_count, 0, keys_closed, true}, \
     {SINGLE, slice}, {ARRAY, sends, (sends) + 8 * LONGEST_ARRAY}, \
     {LINKED, contexts, (contexts) + 8, CONTEXT_WEAK_REFERENCES}}

// From 3.14 the lists are alike, and this takes an index into them.
#define AT(index, ...) {LINKED, 16 * (index), 16 * (index) + 8, 0, AS_FINALIZED, __VA_ARGS__}

static const struct list known_lists[][MOST_LISTS] = {
    OLD_LISTS(1552, 2192, NOT_CLOSABLE,    8, 2848, 3496), // 3.11
    OLD_LISTS(3960, 4604, NOT_CLOSABLE, 2408, 5320, 5968),
    OLD_LISTS(1544, 2184, AS_FINALIZED, 2192, 2864, 2200),
    // After the floats and key tables come ints, the iterators of lists and tuples, slices, ranges, their
    // iterators, contexts, the sends of asynchronous generators, the iterators of futures, and three kinds of
    // method. 3.15 adds complex numbers and dictionaries.
    {AT(0), AT(26, true), AT(1), AT(23), AT(24), AT(27), AT(28), AT(29), AT(30), AT(32), AT(33),
     AT(36), AT(37), AT(38)},
    {AT(0), AT(27, true), AT(1), AT(2), AT(24), AT(25), AT(26), AT(28), AT(29), AT(30), AT(31), AT(33),
     AT(34), AT(38), AT(39), AT(40)},
};
// clang-format on

typedef void releaser(uintptr_t block);

static struct {
    uintptr_t (*thread_state)(void), (*own_thread_state)(void), (*error_occurred)(void), (*new_float)(double);
    int (*is_finalizing)(void);
    void (*clear_error)(void);
    releaser *float_dealloc, *free_object, *free_tracked, *free_keys;
} api;

static struct {
    struct code_range runtime; // the main interpreter lies in it
    const struct list *lists; // NULL before the set-up
    size_t count;
    _Atomic uintptr_t floats; // the head of their list, once it is found; 0 again if the others do not fit
    _Atomic bool is_on;
    _Atomic int16_t furthest_checked; // the offset of that list's head
    // These are guarded by the main interpreter's GIL.
    bool has_looked;
    uint32_t checked; // a bit for each list
} heads;

static bool has_wide_counts(void)
{
    return python_layout.minor_version >= 14;
}

// Counts are small, so the low half of a word tells enough.
static int32_t count_of(uintptr_t floats, const struct list *list)
{
    return list->shape == SINGLE ? FIELD(uintptr_t, floats, list->head) != 0
                                 : __atomic_load_n((int32_t *)(floats + list->count), __ATOMIC_RELAXED);
}

// Python never changes the count of a closed list but to reset it, so opening one needs no GIL.
static void change_count(uintptr_t floats, const struct list *list, int32_t from, int32_t to)
{
    if (has_wide_counts())
        atomic_compare_exchange_strong((_Atomic int64_t *)(floats + list->count), &(int64_t){from}, to);
    else
        atomic_compare_exchange_strong((_Atomic int32_t *)(floats + list->count), &from, to);
}

static bool holds_main_gil(void)
{
    uintptr_t thread = api.is_finalizing() ? 0 : api.thread_state();
    // 3.11 answers with whichever thread holds the GIL. An extension gets away with allocating a large block
    // without it.
    if (!thread || (python_layout.minor_version == 11 && thread != api.own_thread_state()))
        return false;
    return code_range_has(heads.runtime, FIELD(uintptr_t, thread, THREAD_INTERPRETER));
}

static bool may_close(const struct list *list)
{
    return list->closed && list->head <= heads.furthest_checked;
}

static uintptr_t first_entry(uintptr_t floats, const struct list *list, int32_t count)
{
    if (list->shape != ARRAY)
        return FIELD(uintptr_t, floats, list->head);
    return count <= LONGEST_ARRAY ? FIELD(uintptr_t, floats, list->head + (count - 1) * 8) : 0;
}

// It trusts no pointer.
RARELY_CALLED static bool is_of_its_kind(const struct list *list, uintptr_t entry)
{
    uint8_t keys[KEYS_LOG2_INDEX_BYTES + 1];
    if (list->has_keys)
        return read_if_mapped(keys, entry, sizeof keys) && keys[KEYS_LOG2_SIZE] == KEYS_SMALLEST_LOG2_SIZE &&
               keys[KEYS_LOG2_INDEX_BYTES] == KEYS_SMALLEST_LOG2_SIZE;
    // A dead object has no references. From 3.14 that word is its link, which is null or a pointer.
    struct {
        uintptr_t references, type;
    } object, next;
    releaser *free;
    return read_if_mapped(&object, entry, sizeof object) &&
           (!object.references ||
            (has_wide_counts() && read_if_mapped(&next, object.references, sizeof next))) &&
           read_if_mapped(&free, object.type + TYPE_FREE, sizeof free) &&
           (free == api.free_object || free == api.free_tracked);
}

// This is what Python does with each entry in a full garbage collection, except that the entry's reference to
// its type stays. Dropping the last one would run any code, inside the allocator.
static void free_entry(const struct list *list, uintptr_t entry)
{
    if (list->has_keys || list->link == OBJECT_TYPE) {
        (list->has_keys ? api.free_keys : api.free_object)(entry);
        return;
    }
    uintptr_t type = FIELD(uintptr_t, entry, OBJECT_TYPE);
    ((releaser *)FIELD(uintptr_t, type, TYPE_FREE))(entry);
}

// Returns false if the list is not what we take it for.
static bool empty_list(uintptr_t floats, const struct list *list, uint32_t bit)
{
    for (int32_t count; (count = count_of(floats, list)) > 0 && count != list->closed;) {
        uintptr_t entry = first_entry(floats, list, count);
        if (!entry || !(heads.checked & bit || is_of_its_kind(list, entry)))
            return false;
        heads.checked |= bit;
        if (list->head > heads.furthest_checked)
            heads.furthest_checked = list->head;
        if (list->shape != ARRAY)
            *(uintptr_t *)(floats + list->head) =
                list->shape == LINKED ? FIELD(uintptr_t, entry, list->link) : 0;
        if (list->shape != SINGLE)
            *(int32_t *)(floats + list->count) = count - 1;
        free_entry(list, entry);
    }
    return list->shape != LINKED || !FIELD(uintptr_t, floats, list->head);
}

static void open_lists(uintptr_t floats)
{
    for (const struct list *list = heads.lists; list < heads.lists + heads.count; list++) {
        // Python closes the lists itself as it ends.
        if (may_close(list) && count_of(floats, list) == list->closed && !api.is_finalizing())
            change_count(floats, list, list->closed, 0);
    }
}

void python_list_heads_sweep(void)
{
    uintptr_t floats = heads.floats;
    if (!floats || !heads.is_on || !holds_main_gil())
        return;
    for (size_t i = 0; i < heads.count && heads.floats; i++) {
        if (!empty_list(floats, &heads.lists[i], 1U << i))
            heads.floats = 0;
    }
    for (size_t i = 0; i < heads.count && heads.floats; i++) {
        if (may_close(&heads.lists[i]) && !count_of(floats, &heads.lists[i]))
            change_count(floats, &heads.lists[i], 0, heads.lists[i].closed);
    }
    // Another thread may have stopped us meanwhile.
    if (!heads.floats || !heads.is_on)
        open_lists(floats);
}

bool python_list_heads_are_due(void)
{
    uintptr_t floats = atomic_load_explicit(&heads.floats, memory_order_acquire);
    return floats && (count_of(floats, &heads.lists[FLOATS]) != heads.lists[FLOATS].closed ||
                      count_of(floats, &heads.lists[KEYS]) > 0 ||
                      (has_wide_counts() && count_of(floats, &heads.lists[heads.count - 1]) > 0));
}

// Returns true if the head and its count follow as the float is taken again and put back.
static bool is_head_of_floats(uintptr_t head, uintptr_t number)
{
    const struct list *list = &heads.lists[FLOATS];
    int32_t count = count_of(head, list);
    uintptr_t taken = api.new_float(0);
    bool has_followed =
        taken == number && FIELD(uintptr_t, head, 0) != number && count_of(head, list) == count - 1;
    if (taken)
        api.float_dealloc(taken);
    return has_followed && FIELD(uintptr_t, head, 0) == number && count_of(head, list) == count;
}

// A float is not tracked, so making one starts no garbage collection. Returns 0 on failure.
static uintptr_t probe_floats(void)
{
    enum { LISTS_REACH = 8192 };
    uintptr_t number = api.new_float(0);
    if (!number)
        return 0;
    api.float_dealloc(number);
    for (uintptr_t at = heads.runtime.start + 8; code_range_has(heads.runtime, at + LISTS_REACH); at += 8) {
        if (FIELD(uintptr_t, at, 0) == number && is_head_of_floats(at, number))
            return at;
    }
    return 0;
}

RARELY_CALLED static void look_for_lists(void)
{
    if (!holds_main_gil() || api.error_occurred())
        return;
    // The float is not the program's, and is not recorded.
    struct recorder *recorder = thread_enter(THIS_FRAME());
    if (!recorder)
        return;
    heads.has_looked = true;
    heads.checked = 1 << FLOATS;
    heads.floats = probe_floats();
    api.clear_error();
    thread_leave(recorder);
}

void python_list_heads_find(void)
{
    if (unlikely(!heads.has_looked) && heads.is_on)
        look_for_lists();
    if (unlikely(python_list_heads_are_due()))
        python_list_heads_sweep();
}

void python_list_heads_init(const struct loaded_module *module, void (*float_dealloc)(uintptr_t))
{
    enum { FIRST_MINOR_VERSION = 11 };
    bool is_new = python_layout.minor_version >= 13;
    const struct {
        const char *name;
        void *place;
    } functions[] = {
        {is_new ? "PyThreadState_GetUnchecked" : "_PyThreadState_UncheckedGet", &api.thread_state},
        {is_new ? "Py_IsFinalizing" : "_Py_IsFinalizing", &api.is_finalizing},
        {is_new ? "PyMem_Free" : "PyObject_Free", &api.free_keys},
        {"PyGILState_GetThisThreadState", &api.own_thread_state},
        {"PyErr_Occurred", &api.error_occurred},
        {"PyErr_Clear", &api.clear_error},
        {"PyFloat_FromDouble", &api.new_float},
        {"PyObject_Free", &api.free_object},
        {"PyObject_GC_Del", &api.free_tracked},
    };
    size_t version = python_layout.minor_version - FIRST_MINOR_VERSION;
    if (heads.lists || version >= LENGTH(known_lists))
        return;
    for (size_t i = 0; i < LENGTH(functions); i++) {
        uintptr_t address = module_symbol(module, functions[i].name).address;
        if (!address)
            return;
        memcpy(functions[i].place, &address, sizeof address);
    }
    api.float_dealloc = float_dealloc;
    struct symbol runtime = module_symbol(module, "_PyRuntime");
    heads.runtime = (struct code_range){runtime.address, runtime.size};
    heads.count = 1;
    while (heads.count < MOST_LISTS && known_lists[version][heads.count].head)
        heads.count++;
    heads.lists = known_lists[version];
}

void python_list_heads_resume(void)
{
    heads.is_on = heads.lists != NULL;
}

void python_list_heads_stop(bool module_is_gone)
{
    heads.is_on = false;
    uintptr_t floats = heads.floats;
    if (module_is_gone)
        heads = (__typeof__(heads)){0};
    else if (floats)
        open_lists(floats);
}
