#include "reader/snapshot/explain.h"

#include "reader/arch/threads.h"
#include "reader/heap/holders/variables.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <ctype.h>
#include <inttypes.h>

enum { LINKS_AT_EACH_END = 12 };

static void name_group(const struct heap_profile *profile, const struct group *group,
                       struct group_frames *frames)
{
    group_frames_init(frames, group->reachability, string_pool_get(&profile->types.names, group->type),
                      group->size);
}

static bool has_frame(const struct group_frames *frames, const char *wanted)
{
    AUTO_FREE char *as_size = must_asprintf("%s bytes", wanted);
    for (size_t i = 0; i < frames->count; i++) {
        if (text_equal(frames->names[i], wanted) || text_equal(frames->names[i], as_size))
            return true;
    }
    return text_equal(wanted, "used");
}

static char *trimmed(char *text)
{
    text += strspn(text, " ");
    for (size_t length = strlen(text); length && text[length - 1] == ' ';)
        text[--length] = '\0';
    return text;
}

// Returns a flag for each group, which says whether it has all the frames in the description.
static bool *choose_groups(const struct heap_profile *profile, const char *description)
{
    bool *chosen = must_calloc(profile->groups.count, sizeof *chosen);
    for (size_t i = 0; i < profile->groups.count; i++) {
        AUTO_FREE char *copy = must_strdup(description);
        struct group_frames frames;
        name_group(profile, &profile->groups.items[i], &frames);
        chosen[i] = true;
        for (char *rest = copy; rest && chosen[i];)
            chosen[i] = has_frame(&frames, trimmed(strsep(&rest, ";")));
    }
    return chosen;
}

static uint32_t next_chosen(const struct heap_profile *profile, const bool *chosen, uint32_t block)
{
    while (block < profile->heap.block_count && !chosen[profile->groups.of_block[block]])
        block++;
    return block < profile->heap.block_count ? block : ID_NONE;
}

static bool no_such_group(const char *group, struct error *error)
{
    return fail(error, "no block is in the group '%s'; memreport --format=folded lists a snapshot's groups",
                group);
}

// Prints "ADDRESS GROUP", with or without the group's reachability.
static void put_block(const struct heap_profile *profile, uint32_t block, bool with_reach, FILE *out)
{
    const struct group *group = group_of(&profile->groups, block);
    struct group_frames frames;
    name_group(profile, group, &frames);
    size_t first = with_reach ? 0 : frames.count - 1 - (group->type != 0);
    fprintf(out, "0x%" PRIx64, profile->heap.blocks[block].start);
    for (size_t i = first; i < frames.count; i++) {
        AUTO_FREE char *name = text_printable(frames.names[i]);
        fprintf(out, "%c%s", i == first ? ' ' : ';', name);
    }
}

bool explain_list(const struct heap_profile *profile, const char *group, FILE *out, struct error *error)
{
    AUTO_FREE bool *chosen = choose_groups(profile, group);
    uint32_t first = next_chosen(profile, chosen, 0);
    for (uint32_t block = first; block != ID_NONE && !ferror(out);
         block = next_chosen(profile, chosen, block + 1)) {
        put_block(profile, block, true, out);
        fputc('\n', out);
    }
    return first != ID_NONE || no_such_group(group, error);
}

static bool find_subject(const struct heap_profile *profile, const char *subject, uint32_t *block,
                         struct error *error)
{
    char *end;
    if (subject[0] != '0' || tolower((unsigned char)subject[1]) != 'x') {
        AUTO_FREE bool *chosen = choose_groups(profile, subject);
        return (*block = next_chosen(profile, chosen, 0)) != ID_NONE || no_such_group(subject, error);
    }
    uint64_t address = strtoull(subject, &end, 16);
    if (*end)
        return fail(error, "'%s' is not an address; write it as --list does", subject);
    *block = block_index_find(&profile->reach.index, address);
    return *block != ID_NONE ||
           fail(error, "%s is in no block that is in use%s; --list shows those that are", subject,
                ranges_contain(&profile->heap.accounted, address) ? ", but in the heap's free memory" : "");
}

static char *describe_memory(const struct heap_profile *profile, uint64_t address)
{
    const struct space *space = profile->space;
    char *variable = variable_at(&profile->holders.places, address);
    if (variable)
        return variable;
    vector_for_each(thread, &space->threads) {
        struct range local = thread_local_area(thread), control = thread_control_block(thread);
        if (address >= MINIMUM(local.start, control.start) && address < MAXIMUM(local.end, control.end) &&
            space_region(space, address) == space_region(space, thread->thread_pointer))
            return must_asprintf("the thread-local data of thread %" PRIu64 ", or memory near it",
                                 thread->tid);
    }
    const struct region *region = space_region(space, address);
    return region && *region->path ? must_asprintf("a mapping of %s", region->path)
                                   : must_strdup("an anonymous mapping");
}

static char *describe_root(const struct heap_profile *profile, struct holder holder, uint32_t block)
{
    const struct space *space = profile->space;
    uint64_t where = holder.where;
    if (holder.kind == ROOT_REGISTER)
        return must_asprintf("a register of thread %" PRIu64, where);
    if (holder.kind == ROOT_KERNEL)
        return must_strdup("an epoll instance or a timer in the kernel");
    if (holder.kind == ROOT_MEMORY && where == profile->heap.blocks[block].start)
        return must_strdup("its allocator");
    if (holder.kind == ROOT_MEMORY) {
        AUTO_FREE char *memory = describe_memory(profile, where);
        return must_asprintf("0x%" PRIx64 " in %s", where, memory);
    }
    const struct thread_registers *nearest = NULL;
    vector_for_each(thread, &space->threads) {
        if (thread->sp <= where + MACHINE_RED_ZONE && (!nearest || thread->sp > nearest->sp) &&
            space_region(space, thread->sp) == space_region(space, where))
            nearest = thread;
    }
    return nearest ? must_asprintf("0x%" PRIx64 " in the stack of thread %" PRIu64, where, nearest->tid)
                   : must_asprintf("0x%" PRIx64 " in a thread's stack", where);
}

static bool is_shown(const struct chain *chain, size_t link)
{
    return link < LINKS_AT_EACH_END || chain->links.count - link <= LINKS_AT_EACH_END ||
           chain->links.count <= 2 * LINKS_AT_EACH_END + 1;
}

bool explain_choose(struct chain *chain, const struct heap_profile *profile, const char *subject,
                    struct error *error)
{
    uint32_t block;
    *chain = (struct chain){0};
    if (!find_subject(profile, subject, &block, error))
        return false;
    chain_init(chain, block);
    return true;
}

static char *printable_steps(const struct holders *holders, uint32_t sequence)
{
    AUTO_FREE char *text = steps_text(&holders->steps, NO_STEPS, sequence);
    return text_printable(text);
}

static const struct shape *shape_of(const struct holders *holders, uint32_t block)
{
    const struct holder_graph *graph = &holders->graph;
    return &graph->shapes.items[graph->shape_of[graph->node_of[block]]];
}

static void put_link(const struct heap_profile *profile, const struct chain_link *link, FILE *out)
{
    const struct holders *holders = &profile->holders;
    AUTO_FREE char *member = printable_steps(holders, link->label);
    if (link->offset == OFFSET_UNKNOWN)
        fputs(", which", out);
    else
        fprintf(out, ", whose word at +%" PRIu32, link->offset);
    if (*member && !text_equal(member, STEP_ELEMENTS) && shape_of(holders, link->block)->has_members)
        fprintf(out, " (%s)", member);
    fputs(" points to", out);
}

static void put_root(const struct heap_profile *profile, const struct chain *chain, FILE *out)
{
    const struct holders *holders = &profile->holders;
    AUTO_FREE char *label = printable_steps(holders, chain->root_label);
    if (chain->root.kind == ROOT_NONE) {
        fprintf(out, "  the root %s points to\n", label);
        return;
    }
    const struct step *last = &holders->steps.list.items[chain->root_label];
    uint32_t block = vector_last(&chain->links)->block;
    AUTO_FREE char *place = describe_root(profile, chain->root, block);
    AUTO_FREE char *text = text_printable(place);
    // A step may be no member, but the class of the block.
    if (last->depth > 1U + (last->name == shape_of(holders, block)->name))
        fprintf(out, "  %s, which is %s, points to\n", text, label);
    else
        fprintf(out, "  %s points to\n", text);
}

void explain_why(const struct heap_profile *profile, struct chain *chain, FILE *out)
{
    chain_find(chain, &profile->holders, &profile->reach);
    enum reachability outermost = profile->reach.reachabilities[vector_last(&chain->links)->block];
    uint32_t subject = chain->links.items->block;
    put_block(profile, subject, true, out);
    if (chain->root.kind != ROOT_NONE || chain->root_label != NO_STEPS) {
        fputs(" is alive because\n", out);
        put_root(profile, chain, out);
    } else if (outermost == REACH_UNDECIDED) {
        fputs(" is not held by anything that could be searched\n", out);
        return;
    } else {
        fprintf(out, " is lost:\n  %s points to\n",
                outermost == REACH_UNREFERENCED ? "nothing" : "only a ring of lost blocks");
    }
    for (size_t i = chain->links.count; i-- > 0;) {
        if (!is_shown(chain, i)) {
            fprintf(out, "  ... %s more blocks, the last of which points to\n",
                    human_count(i - LINKS_AT_EACH_END + 1).text);
            i = LINKS_AT_EACH_END - 1;
        }
        fputs("  ", out);
        put_block(profile, chain->links.items[i].block, false, out);
        if (i)
            put_link(profile, &chain->links.items[i], out);
        fputc('\n', out);
    }
    AUTO_FREE char *path =
        printable_steps(&profile->holders, holders_position(&profile->holders, subject)->path);
    if (*path)
        fprintf(out, "It is held by %s\n", path);
}
