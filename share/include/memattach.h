/* Lets a program tell memattach about its pools, pause the recording, and mark moments in it.
 * See memattach(3). For C89 and later, and C++. */
#ifndef MEMATTACH_H
#define MEMATTACH_H

#include <stddef.h>

#if defined(__GNUC__) && defined(__linux__) && defined(__LP64__) && !defined(MEMATTACH_DISABLE)
#define MEMATTACH_ENABLED_
#include <pthread.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* These seven are also macros, which need no linking and do nothing until memattach is there.
 * `source` is the name that memreport's --source takes. `pool` is any address that tells one pool
 * from another, or NULL. */
void memattach_alloc(const char *source, const void *pool, const void *block, size_t size);
void memattach_realloc(const char *source, const void *pool, const void *old_block, const void *block,
                       size_t size);
void memattach_free(const char *source, const void *block);
void memattach_reset(const char *source, const void *pool);
void memattach_pause(void);
void memattach_resume(void);
void memattach_mark(const char *name);

enum memattach_result {
    MEMATTACH_OK = 0,
    MEMATTACH_ALREADY_RUNNING = 1,
    MEMATTACH_NOT_RUNNING = 2,
    MEMATTACH_CANNOT_WRITE = 3,
    MEMATTACH_FAILED = 4
};

/* These three need -lmemattach. The first two return a memattach_result. */
int memattach_start(const char *path);
int memattach_stop(void);
const char *memattach_error(void);

/* Names that end in an underscore are not for programs to use. Programs that are already built
 * depend on the note, the structure and these numbers, so they only ever grow. */
enum memattach_request_ {
    MEMATTACH_ALLOC_ = 1,
    MEMATTACH_REALLOC_ = 2,
    MEMATTACH_FREE_ = 3,
    MEMATTACH_RESET_ = 4,
    MEMATTACH_PAUSE_ = 5,
    MEMATTACH_RESUME_ = 6,
    MEMATTACH_MARK_ = 7,
    MEMATTACH_IS_RECORDING_ = 8
};

typedef int memattach_entry_(int request, const char *name, const void *pool, const void *old_block,
                             const void *block, size_t size);

struct memattach_link_ {
    memattach_entry_ *entry; /* NULL until the tracking library is there */
    size_t pauses_below_thread; /* how far below pthread_self() memattach_pauses_ was first seen */
};

#if defined(MEMATTACH_ENABLED_) && !defined(MEMATTACH_TYPES_ONLY_)

/* Each program and shared library gets one link, and an ELF note that holds the distance to it.
 * strip leaves notes alone. */
__asm__(".ifndef memattach_this_module_\n"
        ".pushsection .bss.memattach_this_module_,\"awG\",%nobits,memattach_this_module_,comdat\n"
        ".balign 8\n"
        ".weak memattach_this_module_\n"
        ".hidden memattach_this_module_\n"
        ".type memattach_this_module_, %object\n"
        ".size memattach_this_module_, 16\n"
        "memattach_this_module_: .zero 16\n"
        ".popsection\n"
        ".pushsection .note.memattach,\"aG\",%note,memattach_this_module_,comdat\n"
        ".balign 4\n"
        ".long 10, 4, 1\n"
        ".asciz \"memattach\"\n"
        ".balign 4\n"
        ".long memattach_this_module_ - .\n"
        ".popsection\n"
        ".endif\n");
extern struct memattach_link_ memattach_this_module_ __attribute__((__visibility__("hidden")));

/* Counted here too, so that a pause which began before an attach holds after it. */
extern __thread int memattach_pauses_ __attribute__((__visibility__("hidden")));
__attribute__((__weak__)) __thread int memattach_pauses_; /* NOLINT(misc-definitions-in-headers) */

static __inline__ __attribute__((__unused__)) void memattach_count_pause_(int request)
{
    size_t distance = (size_t)pthread_self() - (size_t)&memattach_pauses_;
    memattach_entry_ *entry;
    memattach_pauses_ += request == MEMATTACH_PAUSE_ ? 1 : -1;
    if (__atomic_load_n(&memattach_this_module_.pauses_below_thread, __ATOMIC_RELAXED) == 0)
        __atomic_store_n(&memattach_this_module_.pauses_below_thread, distance, __ATOMIC_SEQ_CST);
    entry = __atomic_load_n(&memattach_this_module_.entry, __ATOMIC_SEQ_CST);
    if (entry)
        entry(request, NULL, NULL, NULL, NULL, distance);
}

/* A macro, so that a stack ends at the line that made the call. */
#define MEMATTACH_SEND_(request, name, pool, old_block, block, size) \
    __extension__({ \
        const char *memattach_name_ = (name); \
        const void *memattach_pool_ = (pool), *memattach_old_ = (old_block), *memattach_block_ = (block); \
        size_t memattach_size_ = (size); \
        memattach_entry_ *memattach_to_ = __atomic_load_n(&memattach_this_module_.entry, __ATOMIC_ACQUIRE); \
        if (__builtin_expect(!!memattach_to_, 0)) { \
            memattach_to_(request, memattach_name_, memattach_pool_, memattach_old_, memattach_block_, \
                          memattach_size_); \
            __asm__ __volatile__(""); /* no tail call, which would drop the caller's frame */ \
        } \
        (void)0; \
    })
#define memattach_pause() memattach_count_pause_(MEMATTACH_PAUSE_)
#define memattach_resume() memattach_count_pause_(MEMATTACH_RESUME_)

#else

#define MEMATTACH_SEND_(request, name, pool, old_block, block, size) \
    ((void)(name), (void)(pool), (void)(old_block), (void)(block), (void)(size))
#define memattach_pause() ((void)0)
#define memattach_resume() ((void)0)

#endif

#define memattach_alloc(source, pool, block, size) \
    MEMATTACH_SEND_(MEMATTACH_ALLOC_, source, pool, NULL, block, size)
#define memattach_realloc(source, pool, old_block, block, size) \
    MEMATTACH_SEND_(MEMATTACH_REALLOC_, source, pool, old_block, block, size)
#define memattach_free(source, block) MEMATTACH_SEND_(MEMATTACH_FREE_, source, NULL, NULL, block, 0)
#define memattach_reset(source, pool) MEMATTACH_SEND_(MEMATTACH_RESET_, source, pool, NULL, NULL, 0)
#define memattach_mark(name) MEMATTACH_SEND_(MEMATTACH_MARK_, name, NULL, NULL, NULL, 0)

#ifdef __cplusplus
}
#endif

#endif
