/* This header lets a program report its memory pools to memattach, pause the recording, and set marks.
 * It works in C89 and later, and in C++. See memattach(3). */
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

/* These seven functions are also defined as macros, which need no library and do nothing unless the
 * program is being recorded. `source` is the name to give to memreport's --source. `pool` is any address
 * that distinguishes one pool from the others, or NULL. */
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

/* These three functions need -lmemattach. The first two return an enum memattach_result. */
int memattach_start(const char *path);
int memattach_stop(void);
const char *memattach_error(void);

/* Names that end in an underscore are private. Compiled programs depend on these numbers and on the
 * structure and ELF note below, so all three may be extended but never changed. */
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
    memattach_entry_ *entry; /* NULL until memattach's tracking library stores its entry point here */
    size_t pauses_below_thread; /* pthread_self() minus the address of memattach_pauses_, at its first use */
};

#if defined(MEMATTACH_ENABLED_) && !defined(MEMATTACH_TYPES_ONLY_)

/* Each executable and shared library gets one struct memattach_link_, and an ELF note that holds the offset
 * to it. The tracking library finds the structure through the note, because strip does not remove notes. */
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

/* The program counts its own pauses, so that a pause that began before an attach stays in effect. */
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

/* This is a macro so that the innermost frame of the recorded stack is the caller's line. */
#define MEMATTACH_SEND_(request, name, pool, old_block, block, size) \
    __extension__({ \
        const char *memattach_name_ = (name); \
        const void *memattach_pool_ = (pool), *memattach_old_ = (old_block), *memattach_block_ = (block); \
        size_t memattach_size_ = (size); \
        memattach_entry_ *memattach_to_ = __atomic_load_n(&memattach_this_module_.entry, __ATOMIC_ACQUIRE); \
        if (__builtin_expect(!!memattach_to_, 0)) { \
            memattach_to_(request, memattach_name_, memattach_pool_, memattach_old_, memattach_block_, \
                          memattach_size_); \
            __asm__ __volatile__(""); /* prevents a tail call, which would drop the caller's frame */ \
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
