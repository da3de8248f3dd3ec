#include "attach/inject/allocator_sites.h"

#include "attach/inject/jumps.h"
#include "share/protocol/allocators.h"
#include "share/util/text.h"

#include <stdio.h>

struct allocator_function {
    const char *name;
    enum hook_kind kind;
    // HOOK_ALLOCATOR needs these two, and any function that has a variant with a heap needs them. There is a
    // letter for each argument: p for the old block, n for a count, s for a size, o for an offset, b for a
    // buffer, and - for any other.
    const char *arguments;
    uint64_t traits;
};

// An allocator defines some of these functions, all with the same prefix, which may be empty. The first four
// are essential.
enum { ESSENTIAL_FUNCTIONS = 4 };
static const struct allocator_function c_functions[] = {
    {"malloc", HOOK_MALLOC, "s"},
    {"free", HOOK_FREE},
    {"calloc", HOOK_CALLOC, "ns"},
    {"realloc", HOOK_REALLOC, "ps"},
    {"reallocarray", HOOK_REALLOCARRAY},
    {"memalign", HOOK_MEMALIGN},
    {"aligned_alloc", HOOK_MEMALIGN},
    {"posix_memalign", HOOK_POSIX_MEMALIGN},
    {"valloc", HOOK_MALLOC},
    {"pvalloc", HOOK_MALLOC},
    {"cfree", HOOK_FREE},
    {"free_sized", HOOK_FREE},
    {"free_aligned_sized", HOOK_FREE},
    // These are jemalloc's.
    {"mallocx", HOOK_MALLOCX},
    {"rallocx", HOOK_RALLOCX},
    {"xallocx", HOOK_RESIZE_IN_PLACE},
    {"dallocx", HOOK_FREE},
    {"sdallocx", HOOK_FREE},
    {"mallctl", HOOK_MALLCTL},
    {"mallctlbymib", HOOK_MALLCTL},
};

// These follow "mi_". Those with arguments may also follow "mi_heap_" or "mi_theap_", and then take a heap
// first.
static const struct allocator_function mimalloc_functions[] = {
    {"zalloc", HOOK_MALLOC, "s"},
    {"mallocn", HOOK_CALLOC, "ns"},
    {"malloc_small", HOOK_MALLOC, "s"},
    {"zalloc_small", HOOK_MALLOC, "s"},
    {"malloc_aligned", HOOK_MALLOC, "s-"},
    {"zalloc_aligned", HOOK_MALLOC, "s-"},
    {"calloc_aligned", HOOK_CALLOC, "ns-"},
    {"malloc_aligned_at", HOOK_MALLOC_AT, "s-o"},
    {"zalloc_aligned_at", HOOK_MALLOC_AT, "s-o"},
    {"calloc_aligned_at", HOOK_ALLOCATOR, "ns-o"},
    {"reallocn", HOOK_REALLOCARRAY, "pns"},
    {"rezalloc", HOOK_REALLOC, "ps"},
    {"recalloc", HOOK_REALLOCARRAY, "pns"},
    {"realloc_aligned", HOOK_REALLOC, "ps-"},
    {"rezalloc_aligned", HOOK_REALLOC, "ps-"},
    {"recalloc_aligned", HOOK_REALLOCARRAY, "pns-"},
    {"aligned_recalloc", HOOK_REALLOCARRAY},
    {"realloc_aligned_at", HOOK_ALLOCATOR, "ps-o"},
    {"rezalloc_aligned_at", HOOK_ALLOCATOR, "ps-o"},
    {"recalloc_aligned_at", HOOK_ALLOCATOR, "pns-o"},
    {"aligned_offset_recalloc", HOOK_ALLOCATOR, "pns-o"},
    {"reallocf", HOOK_ALLOCATOR, "ps", FREES_ON_FAILURE},
    {"reallocarr", HOOK_ALLOCATOR, "pns", THROUGH_FIRST},
    {"expand", HOOK_ALLOCATOR, "ps", IN_PLACE},
    {"_expand", HOOK_ALLOCATOR, "ps", IN_PLACE},
    {"umalloc", HOOK_MALLOC},
    {"umalloc_small", HOOK_MALLOC},
    {"uzalloc_small", HOOK_MALLOC},
    {"umalloc_aligned", HOOK_MALLOC},
    {"uzalloc_aligned", HOOK_MALLOC},
    {"ucalloc", HOOK_CALLOC},
    {"urealloc", HOOK_REALLOC},
    {"ufree", HOOK_FREE},
    {"free_small", HOOK_FREE},
    {"free_size", HOOK_FREE},
    {"free_aligned", HOOK_FREE},
    {"free_size_aligned", HOOK_FREE},
    {"strdup", HOOK_STRDUP, "-", MAKES_STRING},
    {"strndup", HOOK_STRDUP, "--", MAKES_STRING},
    {"mbsdup", HOOK_STRDUP},
    {"realpath", HOOK_ALLOCATOR, "-b", MAKES_STRING},
    {"dupenv_s", HOOK_ALLOCATOR, "---", MAKES_STRING | THROUGH_FIRST},
    // Later versions take a wchar_t, so the size is better left to the hook of mi_malloc.
    {"wcsdup", HOOK_ALLOCATOR, "-", MAKES_16_BIT_STRING | MAY_THROW},
    {"new", HOOK_NEW},
    {"new_nothrow", HOOK_NEW},
    {"new_aligned", HOOK_NEW},
    {"new_aligned_nothrow", HOOK_NEW},
    {"new_n", HOOK_ALLOCATOR, "ns", MAY_THROW},
    {"new_realloc", HOOK_ALLOCATOR, "ps", MAY_THROW},
    {"new_reallocn", HOOK_ALLOCATOR, "pns", MAY_THROW},
    {"alloc_new", HOOK_NEW, "s", MAY_THROW},
    {"alloc_new_n", HOOK_ALLOCATOR, "ns", MAY_THROW},
    {"heap_new", HOOK_ALLOCATOR, "", INTERNAL},
    {"heap_new_ex", HOOK_ALLOCATOR, "", INTERNAL},
    {"heap_new_in_arena", HOOK_ALLOCATOR, "", INTERNAL},
    {"heap_delete", HOOK_ALLOCATOR, "", INTERNAL},
    {"heap_destroy", HOOK_HEAP_DESTROY},
    {"subproc_destroy", HOOK_HEAP_DESTROY},
};

// mimalloc defines these too where it replaces malloc. Only its string functions bypass malloc.
static const struct allocator_function mimalloc_overrides[] = {
    {"reallocf", HOOK_ALLOCATOR, "ps", FREES_ON_FAILURE},
    {"reallocarr", HOOK_ALLOCATOR, "pns", THROUGH_FIRST},
    {"_aligned_malloc", HOOK_MEMALIGN},
    {"vfree", HOOK_FREE},
    {"strdup", HOOK_STRDUP},
    {"strndup", HOOK_STRDUP},
};

// These follow "tc_".
static const struct allocator_function gperftools_functions[] = {
    {"malloc_skip_new_handler", HOOK_MALLOC},
    {"new", HOOK_NEW},
    {"new_nothrow", HOOK_NEW},
    {"new_aligned", HOOK_NEW},
    {"new_aligned_nothrow", HOOK_NEW},
    {"newarray", HOOK_NEW},
    {"newarray_nothrow", HOOK_NEW},
    {"newarray_aligned", HOOK_NEW},
    {"newarray_aligned_nothrow", HOOK_NEW},
    {"delete", HOOK_FREE},
    {"delete_nothrow", HOOK_FREE},
    {"delete_sized", HOOK_FREE},
    {"delete_aligned", HOOK_FREE},
    {"delete_aligned_nothrow", HOOK_FREE},
    {"delete_sized_aligned", HOOK_FREE},
    {"deletearray", HOOK_FREE},
    {"deletearray_nothrow", HOOK_FREE},
    {"deletearray_sized", HOOK_FREE},
    {"deletearray_aligned", HOOK_FREE},
    {"deletearray_aligned_nothrow", HOOK_FREE},
    {"deletearray_sized_aligned", HOOK_FREE},
};

// clang-format off
// The last argument is tcmalloc's hint of how hot a block is, under its present and its earlier type.
#define NEW_FORMS(name) \
    {name, HOOK_NEW}, {name "12__hot_cold_t", HOOK_NEW}, {name "N8tcmalloc10hot_cold_tE", HOOK_NEW}

// These return the block's usable size in a second register, which only HOOK_ALLOCATOR keeps.
#define SIZE_RETURNING(name, end) \
    {name end, HOOK_ALLOCATOR, "s", MAY_THROW}, \
    {name "_aligned" end, HOOK_ALLOCATOR, "s", MAY_THROW}, \
    {name "_hot_cold" end, HOOK_ALLOCATOR, "s", MAY_THROW}, \
    {name "_aligned_hot_cold" end, HOOK_ALLOCATOR, "s", MAY_THROW}
// clang-format on

// These are hooked only in a module that has an allocator. The operators of libstdc++ and libc++ call malloc
// and free, which are hooked already.
static const struct allocator_function whole_names[] = {
    NEW_FORMS("_Znwm"),
    NEW_FORMS("_Znam"),
    NEW_FORMS("_ZnwmRKSt9nothrow_t"),
    NEW_FORMS("_ZnamRKSt9nothrow_t"),
    NEW_FORMS("_ZnwmSt11align_val_t"),
    NEW_FORMS("_ZnamSt11align_val_t"),
    NEW_FORMS("_ZnwmSt11align_val_tRKSt9nothrow_t"),
    NEW_FORMS("_ZnamSt11align_val_tRKSt9nothrow_t"),
    {"_ZdlPv", HOOK_FREE},
    {"_ZdaPv", HOOK_FREE},
    {"_ZdlPvm", HOOK_FREE},
    {"_ZdaPvm", HOOK_FREE},
    {"_ZdlPvRKSt9nothrow_t", HOOK_FREE},
    {"_ZdaPvRKSt9nothrow_t", HOOK_FREE},
    {"_ZdlPvSt11align_val_t", HOOK_FREE},
    {"_ZdaPvSt11align_val_t", HOOK_FREE},
    {"_ZdlPvmSt11align_val_t", HOOK_FREE},
    {"_ZdaPvmSt11align_val_t", HOOK_FREE},
    {"_ZdlPvSt11align_val_tRKSt9nothrow_t", HOOK_FREE},
    {"_ZdaPvSt11align_val_tRKSt9nothrow_t", HOOK_FREE},
    {"__posix_memalign", HOOK_POSIX_MEMALIGN},
    SIZE_RETURNING("__size_returning_new", ""),
    SIZE_RETURNING("tcmalloc_size_returning_operator_new", ""),
    SIZE_RETURNING("tcmalloc_size_returning_operator_new", "_nothrow"),
    {"alloc_at_least", HOOK_ALLOCATOR, "s"},
    {"aligned_alloc_at_least", HOOK_ALLOCATOR, "-s"},
};

// Under clang's -fsanitize=alloc-token, tcmalloc has its functions once more for each token, behind this
// prefix, the token's number and an underscore.
static const char token_prefix[] = "__alloc_token_";

struct search {
    struct hook_sites *sites;
    const struct function_table *table;
    bool is_sampled, is_mimalloc;
    bool has_jemalloc, has_another; // among the allocators found so far
};

static bool ends_with_one_of(const char *name, const struct allocator_function *functions, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (text_ends_with(name, functions[i].name))
            return true;
    }
    return false;
}

bool allocators_mention(const char *name)
{
    static const char *const starts[] = {"mi_", "tc_", "tcmalloc_size_", "__size_returning_", token_prefix};
    if (text_starts_with(name, "_Z"))
        return (name[2] == 'n' || name[2] == 'd') && ends_with_one_of(name, whole_names, LENGTH(whole_names));
    for (size_t i = 0; i < LENGTH(starts); i++) {
        if (text_starts_with(name, starts[i]))
            return true;
    }
    return ends_with_one_of(name, c_functions, LENGTH(c_functions)) ||
           ends_with_one_of(name, mimalloc_overrides, LENGTH(mimalloc_overrides)) ||
           text_ends_with(name, "alloc_at_least") || text_ends_with(name, "mallctlnametomib");
}

static struct symbol find_function(const struct search *search, const char *prefix, const char *stem)
{
    AUTO_FREE char *name = must_asprintf("%s%s", prefix, stem);
    return function_table_find(search->table, name);
}

// Chooses the hook and the bypass that make an unsampled call as cheap as possible.
static void adapt_to_sampling(struct hook_site *site, const struct search *search)
{
    bool calls_no_other = site->essential && search->table->module->role == ROLE_LIBC;
    if (site->kind == HOOK_MALLOC) {
        site->kind = calls_no_other ? HOOK_SAMPLED_LIBC_MALLOC : HOOK_SAMPLED_MALLOC;
        site->bypass = calls_no_other ? BYPASS_MALLOC : site->bypass;
    } else if (site->kind == HOOK_CALLOC) {
        site->kind = calls_no_other ? HOOK_SAMPLED_LIBC_CALLOC : HOOK_SAMPLED_CALLOC;
        site->bypass = calls_no_other ? BYPASS_CALLOC : site->bypass;
    } else if (site->kind == HOOK_REALLOC) {
        site->kind = calls_no_other ? HOOK_SAMPLED_LIBC_REALLOC : HOOK_SAMPLED_REALLOC;
        site->bypass = calls_no_other ? BYPASS_EMPTY_REALLOC : site->bypass;
        // This must be the same module's malloc, because dlmopen may have loaded several libcs, each with its
        // own heap.
        site->datum = find_function(search, "", "malloc").address;
    } else if (site->kind == HOOK_MALLOCX) {
        site->kind = HOOK_SAMPLED_MALLOCX;
    } else if (site->kind == HOOK_RALLOCX) {
        site->kind = HOOK_SAMPLED_RALLOCX;
    } else if (site->kind == HOOK_FREE) {
        site->bypass = BYPASS_FREE;
    }
}

static unsigned position_of(char letter, const struct allocator_function *function, bool takes_heap)
{
    const char *found = strchr(function->arguments, letter);
    return found ? (unsigned)(found - function->arguments) + 1 + takes_heap : 0;
}

static uint64_t describe(const struct allocator_function *function, bool takes_heap)
{
    union allocator_hook hook = {.datum = 0};
    hook.block_at = position_of('p', function, takes_heap);
    hook.count_at = position_of('n', function, takes_heap);
    hook.size_at = position_of('s', function, takes_heap);
    hook.offset_at = position_of('o', function, takes_heap);
    hook.buffer_at = position_of('b', function, takes_heap);
    hook.traits = function->traits;
    return hook.datum;
}

static uint64_t describe_mallctl(const struct search *search, const char *prefix, const char *stem)
{
    union mallctl_hook hook = {.datum = 0};
    hook.name_to_mib = find_function(search, prefix, "mallctlnametomib").address;
    hook.is_by_mib = text_ends_with(stem, "bymib");
    return hook.datum;
}

static uint64_t describe_heap_destroy(const struct search *search, const char *stem)
{
    union heap_destroy_hook hook = {.datum = 0};
    uint64_t blocks = find_function(search, "mi_", "heap_visit_blocks").address;
    uint64_t heaps = text_starts_with(stem, "subproc")
                         ? find_function(search, "mi_", "subproc_visit_heaps").address
                         : blocks;
    hook.visit_blocks = blocks;
    hook.to_visit_heaps = (int64_t)(heaps - blocks) / HEAP_VISITOR_ALIGNMENT;
    return (int64_t)hook.to_visit_heaps * HEAP_VISITOR_ALIGNMENT == (int64_t)(heaps - blocks) ? hook.datum
                                                                                              : 0;
}

static bool is_added(const struct search *search, uint64_t address)
{
    vector_for_each(site, &search->sites->list) {
        if (site->symbol.address == address)
            return true;
    }
    return false;
}

static void add_function(const struct search *search, const char *prefix,
                         const struct allocator_function *function, bool takes_heap, bool essential)
{
    enum { HOOK_ARGUMENTS = 4 };
    struct hook_site site = {.kind = function->kind,
                             .essential = essential,
                             .in_application = search->table->module->role == ROLE_APPLICATION,
                             .symbol = find_function(search, prefix, function->name)};
    if (!site.symbol.address || is_added(search, site.symbol.address))
        return;
    // Many of mimalloc's functions only jump to another, whose hook then suffices.
    if (search->is_mimalloc && jumps_only_forwards(search->table->modules, site.symbol))
        return;
    if (takes_heap && (site.in_application || strlen(function->arguments) >= HOOK_ARGUMENTS))
        site.kind = HOOK_ALLOCATOR;
    if (site.kind == HOOK_ALLOCATOR)
        site.datum = describe(function, takes_heap);
    else if (site.kind == HOOK_MALLCTL)
        site.datum = describe_mallctl(search, prefix, function->name);
    else if (site.kind == HOOK_HEAP_DESTROY)
        site.datum = describe_heap_destroy(search, function->name);
    else if (takes_heap)
        site.bypass = BYPASS_FIRST_ARGUMENT;
    if (search->is_sampled && !site.in_application)
        adapt_to_sampling(&site, search);
    snprintf(site.name, sizeof site.name, "%s%s", prefix, function->name);
    vector_push(&search->sites->list, site);
}

static void add_functions(const struct search *search, const char *prefix,
                          const struct allocator_function *functions, size_t count)
{
    bool takes_heap = search->is_mimalloc && text_ends_with(prefix, "heap_");
    for (size_t i = 0; i < count; i++) {
        if (!takes_heap || functions[i].arguments)
            add_function(search, prefix, &functions[i], takes_heap, false);
    }
}

#define ADD_FUNCTIONS(search, prefix, functions) add_functions(search, prefix, functions, LENGTH(functions))

static bool has_allocator(const struct search *search, const char *prefix)
{
    return find_function(search, prefix, "malloc").address && find_function(search, prefix, "free").address;
}

static void mark_as_jemallocs(const struct search *search, size_t first)
{
    for (size_t i = first; i < search->sites->list.count; i++)
        search->sites->list.items[i].is_jemallocs = true;
}

static bool add_allocator(struct search *search, const char *prefix)
{
    if (!has_allocator(search, prefix))
        return false;
    size_t first = search->sites->list.count;
    for (size_t i = 0; i < LENGTH(c_functions); i++)
        add_function(search, prefix, &c_functions[i], false, i < ESSENTIAL_FUNCTIONS);
    if (find_function(search, prefix, "mallctl").address ||
        find_function(search, prefix, "mallctlbymib").address) {
        mark_as_jemallocs(search, first);
        search->has_jemalloc = true;
    } else {
        search->has_another = true;
    }
    return true;
}

static void add_mimalloc(const struct search *search)
{
    ADD_FUNCTIONS(search, "mi_", c_functions);
    ADD_FUNCTIONS(search, "mi_heap_", c_functions);
    ADD_FUNCTIONS(search, "mi_theap_", c_functions);
    ADD_FUNCTIONS(search, "mi_", mimalloc_functions);
    ADD_FUNCTIONS(search, "mi_heap_", mimalloc_functions);
    ADD_FUNCTIONS(search, "mi_theap_", mimalloc_functions);
    if (has_allocator(search, ""))
        ADD_FUNCTIONS(search, "", mimalloc_overrides);
}

static void add_token(const struct search *search, unsigned long token)
{
    AUTO_FREE char *prefix = must_asprintf("%s%lu_", token_prefix, token);
    ADD_FUNCTIONS(search, prefix, c_functions);
    ADD_FUNCTIONS(search, prefix, whole_names);
}

// tcmalloc has the tokens 0 and 1, and may be built with any other.
static void add_tokens(const struct search *search)
{
    add_token(search, 0);
    add_token(search, 1);
    vector_for_each(function, &search->table->listed) {
        if (text_starts_with(function->name, token_prefix) && !is_added(search, function->symbol.address))
            add_token(search, strtoul(function->name + strlen(token_prefix), NULL, 10));
    }
}

bool allocators_add_sites(struct hook_sites *sites, const struct function_table *table, bool is_sampled)
{
    static const char *const usual_prefixes[] = {ALLOCATOR_PREFIXES};
    struct search search = {sites, table, is_sampled};
    // A linker drops the functions that a program does not call, which may include mi_malloc.
    search.is_mimalloc = has_allocator(&search, "mi_") || find_function(&search, "mi_", "heap_new").address ||
                         find_function(&search, "mi_", "malloc_aligned").address;
    bool found = search.is_mimalloc;
    for (size_t i = 0; i < LENGTH(usual_prefixes); i++)
        found |= add_allocator(&search, usual_prefixes[i]);
    vector_for_each(candidate, &table->listed) {
        if (text_ends_with(candidate->name, "mallocx")) {
            AUTO_FREE char *prefix =
                must_strndup(candidate->name, strlen(candidate->name) - strlen("mallocx"));
            found |= add_allocator(&search, prefix);
        }
    }
    if (!found)
        return false;
    if (search.is_mimalloc)
        add_mimalloc(&search);
    if (has_allocator(&search, "tc_"))
        ADD_FUNCTIONS(&search, "tc_", gperftools_functions);
    size_t first_whole = sites->list.count;
    ADD_FUNCTIONS(&search, "__libc_", c_functions);
    ADD_FUNCTIONS(&search, "", whole_names);
    if (search.has_jemalloc && !search.has_another)
        mark_as_jemallocs(&search, first_whole);
    add_tokens(&search);
    return true;
}
