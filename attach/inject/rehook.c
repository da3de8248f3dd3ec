#include "attach/inject/rehook.h"

#include "attach/base/console.h"
#include "attach/inject/hook_sites.h"
#include "attach/inject/jumps.h"
#include "attach/inject/safe_point.h"
#include "share/elf/overwritten.h"
#include "share/util/units.h"

#include <sys/mman.h>
#include <sys/syscall.h>

enum { EVERY_US = 1000000, AGAIN_US = 100000, TIMEOUT_US = 1000000, MOST_REPAIRS = 16 };

#define FIELD(name) offsetof(struct library_interface, name)

static bool is_planning(const struct target *target, uint64_t interface)
{
    uint64_t session = 0, planner = 0;
    target_read(target, interface + FIELD(session_id), &session, sizeof session);
    target_read(target, interface + FIELD(planning_session), &planner, sizeof planner);
    return planner == session;
}

static bool read_plan(const struct target *target, uint64_t interface, struct patch_plan *plan)
{
    size_t head = offsetof(struct patch_plan, patches);
    if (!target_read(target, interface + FIELD(plan), plan, head))
        return false;
    plan->patch_count = MINIMUM(plan->patch_count, PLAN_MAX_PATCHES);
    return target_read(target, interface + FIELD(plan) + head, plan->patches,
                       plan->patch_count * sizeof *plan->patches);
}

static bool read_code(void *target, uint64_t address, void *bytes, size_t size)
{
    return target_read(target, address, bytes, size);
}

static uint64_t find_lost(const struct target *target, uint64_t interface)
{
    AUTO_FREE struct patch_plan *plan = must_reallocarray(NULL, 1, sizeof *plan);
    if (is_planning(target, interface) || !read_plan(target, interface, plan))
        return 0;
    return plan_find_lost(plan, &(struct byte_source){read_code, (void *)target}, 0, UINT64_MAX);
}

struct repair {
    uint64_t interface;
    const struct options *options;
    struct hook_sites sites;
    struct library_interface library; // a copy, which the program could have forged
    struct patch_plan before;
    struct borrowing borrowing;
};

static bool plan_anew(struct repair *repair, struct modules *modules, struct error *error)
{
    struct library_interface *library = &repair->library;
    struct error ignored;
    if (!target_read(modules->target, repair->interface, library, sizeof *library))
        return fail(error, TARGET_ENDED_OR_EXECED);
    repair->before = library->plan;
    plan_reset(&library->plan, library->mapped_page_count);
    library->mapped_page_count = library->plan.page_count;
    uint32_t known = library->plan.patch_count;
    modules_refresh(modules);
    if (!hook_sites_plan(&repair->sites, modules, library->hooks, &library->plan, &ignored, error))
        return false;
    plan_keep_replacements(&library->plan, known);
    return true;
}

static bool map_pages(struct library_interface *library, struct remote *remote, struct error *error)
{
    enum { FLAGS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE };
    for (; library->mapped_page_count < library->plan.page_count; library->mapped_page_count++) {
        uint64_t wanted = library->plan.pages[library->mapped_page_count];
        long page;
        if (!remote_syscall(
                remote, SYS_mmap,
                (uint64_t[6]){wanted, (uint64_t)getpagesize(), PROT_READ | PROT_EXEC, FLAGS, -1UL}, &page,
                error))
            return false;
        if ((uint64_t)page != wanted)
            return fail(error, "it cannot map memory for our code");
    }
    return true;
}

// The library changes its plan only by a request, which cannot be answered meanwhile. So the plan is ours
// unless a request is under way.
static bool publish_plan(const struct repair *repair, const struct target *target, struct error *error)
{
    const struct library_interface *library = &repair->library;
    AUTO_FREE struct patch_plan *now = must_calloc(1, sizeof *now);
    if (is_planning(target, repair->interface) || !read_plan(target, repair->interface, now) ||
        now->patch_count != repair->before.patch_count)
        return fail(error, "it is loading a library");
    return (target_write(target, repair->interface + FIELD(plan), &library->plan, sizeof library->plan) &&
            target_write(target, repair->interface + FIELD(mapped_page_count), &library->mapped_page_count,
                         sizeof library->mapped_page_count)) ||
           fail(error, TARGET_ENDED);
}

static bool write_jumps(struct repair *repair, struct tracing *tracing, struct error *error)
{
    struct all_stop all;
    bool is_written = jumps_stop_threads(&all, tracing, error) &&
                      publish_plan(repair, tracing->target, error) &&
                      jumps_write(&all, &repair->borrowing.remote, &repair->library.plan, error);
    all_stop_deinit(&all);
    return is_written;
}

static bool run_repair(struct tracing *tracing, void *context, struct error *error)
{
    struct repair *repair = context;
    struct seccomp_request seccomp = {TO_ATTACH, repair->options->force};
    repair->borrowing = (struct borrowing){tracing, SAFE_FOR_SYSCALLS, TIMEOUT_US, &seccomp};
    hook_sites_find(&repair->sites, tracing->modules, repair->options);
    if (!plan_anew(repair, tracing->modules, error) || !borrow_thread(&repair->borrowing, error))
        return false;
    bool is_repaired = map_pages(&repair->library, &repair->borrowing.remote, error) &&
                       jumps_prepare(tracing, &repair->library.plan, error) &&
                       write_jumps(repair, tracing, error);
    return_thread(&repair->borrowing);
    return is_repaired;
}

static void repair_jumps(struct rehook *rehook, const struct target *target, uint64_t interface,
                         const struct options *options)
{
    AUTO_FREE struct repair *repair = must_calloc(1, sizeof *repair);
    AUTO_MODULES struct modules modules;
    struct error error = {"the other library's patch cannot be moved"};
    repair->interface = interface;
    repair->options = options;
    modules_init(&modules, target);
    threads_run(&modules, run_repair, repair, &error);
    vector_deinit(&repair->sites.list);
    if (find_lost(target, interface) != rehook->lost_site)
        return;
    console_say("cannot restore an overwritten hook in %d: %s", target->pid, error.text);
    // Each try stops the program, so a failure counts for more.
    rehook->repairs += MOST_REPAIRS / 2;
}

// A loss must be seen twice, since the library may be about to repair it, or a module may just be unloading.
bool rehook_watch(struct rehook *rehook, const struct target *target, uint64_t interface,
                  const struct options *options, unsigned slowdown)
{
    if (!interface || monotonic_us() < rehook->next_us || rehook->repairs > MOST_REPAIRS)
        return false;
    uint64_t site = rehook->next_us ? find_lost(target, interface) : 0;
    bool is_lost = site && site == rehook->lost_site;
    if (is_lost && rehook->repairs++ < MOST_REPAIRS)
        repair_jumps(rehook, target, interface, options);
    rehook->lost_site = is_lost ? 0 : site;
    rehook->next_us = monotonic_us() + (rehook->lost_site ? AGAIN_US : (uint64_t)EVERY_US * slowdown);
    return is_lost;
}
