#include "preload/runtimes/lua/search.h"

#include "preload/base/pages.h"
#include "preload/runtimes/lua/luajit.h"
#include "preload/runtimes/lua/no_jit.h"
#include "preload/runtimes/lua/puc.h"
#include "share/util/hash.h"

#include <fcntl.h>
#include <sys/uio.h>

// These say how far from a stack pointer to search. Another thread has run on since its pointer was read.
enum { OWN_REACH = 256 << 10, REACH_OUT = 64 << 10, REACH_IN = 16 << 10 };

// A stack is copied in pieces, each of which lies within one page.
enum { PIECE_SIZE = MACHINE_MIN_PAGE_SIZE };

// Results are cached, because a stack repeats the same pointers, and each read takes two system calls.
struct search_space {
    uintptr_t piece[PIECE_SIZE / 8];
    struct verdict {
        uintptr_t word, global;
    } verdicts[256];
};

struct search {
    struct recorder *recorder;
    int pipe[2];
    struct search_space *space;
    bool is_own;
    uintptr_t low, high; // of the stack
};

static _Atomic uint64_t searching_session;

// Copies through a pipe, because another thread may unmap the memory at any moment.
static bool copy(const struct search *search, void *bytes, uintptr_t address, size_t size)
{
    long written = SYSCALL(writev, search->pipe[1], (&(struct iovec){(void *)address, size}), 1);
    return written > 0 && SYSCALL(read, search->pipe[0], bytes, written) == (long)size;
}

// Returns 0 if the address cannot be read.
static uintptr_t fetch(const struct search *search, uintptr_t address, size_t size)
{
    uintptr_t value = 0;
    return copy(search, &value, address, size) ? value : 0;
}

// Returns the Lua thread's global state, or 0 if the address is not a thread's.
static uintptr_t global_of(const struct search *search, uintptr_t thread, size_t type_at, uint8_t type)
{
    size_t size = lua_vm.has_short_references ? 4 : 8;
    if (fetch(search, thread + type_at, 1) != type)
        return 0;
    uintptr_t global = fetch(search, thread + lua_vm.global_at, size), main = global - lua_vm.main_to_global;
    bool has_main =
        fetch(search, main + type_at, 1) == type && fetch(search, main + lua_vm.global_at, size) == global;
    return has_main && fetch(search, global + lua_vm.allocator_at, 8) ? global : 0;
}

// Returns NULL if `global` is 0.
static struct lua_slot *adopt(const struct search *search, uintptr_t global)
{
    struct lua_slot *slot = global ? lua_slot_adopt(search->recorder, global) : NULL;
    if (slot && search->is_own)
        lua_slot_claim(lua_local_of(search->recorder), slot);
    return slot;
}

static uintptr_t fetch_c_frame(const struct search *search, uintptr_t place)
{
    return fetch(search, place, sizeof place) & ~(uintptr_t)3;
}

// lua_close runs finalizers, and may have begun before it was hooked.
static bool is_inside_close(const struct search *search, const struct luajit_offsets *at, uintptr_t c_frame)
{
    for (uintptr_t inner = 0; c_frame > inner;
         inner = c_frame, c_frame = fetch_c_frame(search, c_frame + at->outer)) {
        if (fetch(search, luajit_return_place(c_frame), 8) - lua_vm.close.address < lua_vm.close.size)
            return true;
    }
    return false;
}

// The word may be the return address that ends one of the interpreter's frames.
static void consider_luajit(const struct search *search, uintptr_t place, uintptr_t word)
{
    const struct luajit_offsets *at = luajit_offsets(!lua_vm.has_short_references);
    if (!lua_is_in_module(word) || word - lua_vm.close.address < lua_vm.close.size)
        return;
    uintptr_t c_frame = place - luajit_return_place(0);
    uintptr_t thread = fetch(search, c_frame + at->thread, at->reference_size);
    if (fetch_c_frame(search, thread + at->c_frame) != c_frame)
        return;
    uintptr_t global = global_of(search, thread, at->type, LUAJIT_THREAD);
    uintptr_t main = global - lua_vm.main_to_global;
    struct lua_slot *slot = NULL;
    // A thread that lua_newstate is still building has no base. The last check shows that the thread ran
    // throughout.
    if (global && fetch(search, thread + at->base, sizeof thread) &&
        !is_inside_close(search, at, fetch_c_frame(search, main + at->c_frame)) &&
        fetch_c_frame(search, thread + at->c_frame) == c_frame)
        slot = adopt(search, global);
    // This thread may have been stopped anywhere, but inside a C function the VM's state is consistent.
    if (slot && search->is_own && search->recorder->session->settings.no_jit &&
        luajit_activity(global) == luajit.in_c)
        no_jit_enforce(slot);
}

// Returns 0 unless the word is a thread that is in a protected call on this stack.
static uintptr_t global_if_running(const struct search *search, uintptr_t word)
{
    uintptr_t error_jump = fetch(search, word + puc.error_jump_at, 8);
    return error_jump >= search->low && error_jump < search->high
               ? global_of(search, word, PUC_TYPE_AT, PUC_THREAD)
               : 0;
}

// The word may be a thread that a protected call keeps across its setjmp.
static void consider_puc(const struct search *search, uintptr_t word)
{
    if (word % 8 || word < MACHINE_MIN_PAGE_SIZE || word >> MACHINE_ADDRESS_BITS ||
        (word >= search->low && word < search->high) || lua_is_in_module(word))
        return;
    struct verdict *verdict = &search->space->verdicts[hash_pair(word, 0) % LENGTH(search->space->verdicts)];
    if (verdict->word != word)
        *verdict = (struct verdict){word, global_if_running(search, word)};
    struct lua_slot *slot = adopt(search, verdict->global);
    if (slot)
        puc_enter(slot, word);
}

// Searches from the outside in, so that the innermost state is claimed last.
static void search_stack(struct search *search, uintptr_t pointer, size_t reach_in, size_t reach_out)
{
    const struct unwinder *own = &search->recorder->unwinder;
    search->low = pointer - reach_in;
    search->high = ROUND_UP(pointer, PIECE_SIZE);
    while (search->high < pointer + reach_out && page_is_readable(search->high) &&
           !(search->is_own && search->high - own->stack_high < PIECE_SIZE))
        search->high += PIECE_SIZE;
    for (uintptr_t end = search->high; end > search->low; end -= PIECE_SIZE) {
        uintptr_t start = end - PIECE_SIZE;
        if (!copy(search, search->space->piece, start, PIECE_SIZE))
            return;
        for (size_t i = PIECE_SIZE / 8; i-- > 0 && start + 8 * i >= search->low;) {
            if (lua_vm.is_luajit)
                consider_luajit(search, start + 8 * i, search->space->piece[i]);
            else
                consider_puc(search, search->space->piece[i]);
        }
    }
}

// LuaJIT needs this, since its threads may never call a hooked function.
static void search_other_stacks(struct search *search)
{
    const struct attach_request *request = &library_interface.request;
    searching_session = search->recorder->session_id;
    for (size_t i = 0; i < LENGTH(request->stack_pointers) && request->stack_pointers[i]; i++)
        search_stack(search, request->stack_pointers[i], REACH_IN, REACH_OUT);
    searching_session = 0;
}

void lua_search(struct recorder *recorder, uintptr_t stack_pointer, bool is_attaching, uintptr_t known_thread)
{
    const char *forbidden = sandbox_forbidden_call(TO_SEARCH_LUA);
    if (forbidden) {
        record_forbidden(recorder, "Lua states that are already running may be missed", forbidden);
        return;
    }
    struct search search = {recorder, .space = map_private(sizeof *search.space), .is_own = true};
    if (search.space && SYSCALL(pipe2, search.pipe, O_NONBLOCK | O_CLOEXEC) == 0) {
        search_stack(&search, stack_pointer, 0, OWN_REACH);
        search.is_own = false;
        if (lua_vm.is_luajit && is_attaching)
            search_other_stacks(&search);
        if (lua_vm.is_luajit && known_thread)
            adopt(&search, global_of(&search, known_thread,
                                     luajit_offsets(!lua_vm.has_short_references)->type, LUAJIT_THREAD));
        SYSCALL(close, search.pipe[0]);
        SYSCALL(close, search.pipe[1]);
    } else {
        record_note(recorder, "Lua states that are already running may be missed: the program is out of "
                              "descriptors or memory");
    }
    unmap(search.space, sizeof *search.space);
}

void lua_search_await_end(void)
{
    uint64_t session_id = recording.session_id;
    if (session_id)
        WAIT_WHILE(searching_session == session_id, LUA_TIMEOUT_MS);
}
