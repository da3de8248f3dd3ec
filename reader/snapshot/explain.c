#include "reader/snapshot/explain.h"

#include "reader/heap/holders/variables.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <ctype.h>
#include <inttypes.h>

enum { LINKS_AT_EACH_END = 12 };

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

// For each group, whether it has all of these frames.
static bool *choose_groups(const struct census *census, const char *description)
{
    bool *chosen = must_calloc(census->groups.count, sizeof *chosen);
    for (size_t i = 0; i < census->groups.count; i++) {
        AUTO_FREE char *copy = must_strdup(description);
        struct group_frames frames;
        census_frames(census, &census->groups.items[i], &frames);
        chosen[i] = true;
        for (char *rest = copy; rest && chosen[i];)
            chosen[i] = has_frame(&frames, trimmed(strsep(&rest, ";")));
    }
    return chosen;
}

static uint32_t next_chosen(const struct census *census, const bool *chosen, uint32_t block)
{
    while (block < census->heap.block_count && !chosen[census_group_of(census, block)])
        block++;
    return block < census->heap.block_count ? block : ID_NONE;
}

static bool no_such_group(const char *group, struct error *error)
{
    return fail(error, "no block is in the group '%s'; memreport --format=folded lists a snapshot's groups",
                group);
}

// "ADDRESS GROUP", or without its fate.
static void put_block(const struct census *census, uint32_t block, bool with_fate, FILE *out)
{
    const struct group *group = &census->groups.items[census_group_of(census, block)];
    struct group_frames frames;
    census_frames(census, group, &frames);
    size_t first = with_fate ? 0 : frames.count - 1 - (group->type != 0);
    fprintf(out, "0x%" PRIx64, census->heap.blocks[block].start);
    for (size_t i = first; i < frames.count; i++) {
        AUTO_FREE char *name = text_printable(frames.names[i]);
        fprintf(out, "%c%s", i == first ? ' ' : ';', name);
    }
}

bool explain_list(const struct census *census, const char *group, FILE *out, struct error *error)
{
    AUTO_FREE bool *chosen = choose_groups(census, group);
    uint32_t first = next_chosen(census, chosen, 0);
    for (uint32_t block = first; block != ID_NONE && !ferror(out);
         block = next_chosen(census, chosen, block + 1)) {
        put_block(census, block, true, out);
        fputc('\n', out);
    }
    return first != ID_NONE || no_such_group(group, error);
}

static bool find_subject(const struct census *census, const char *subject, uint32_t *block,
                         struct error *error)
{
    char *end;
    if (subject[0] != '0' || tolower((unsigned char)subject[1]) != 'x') {
        AUTO_FREE bool *chosen = choose_groups(census, subject);
        return (*block = next_chosen(census, chosen, 0)) != ID_NONE || no_such_group(subject, error);
    }
    uint64_t address = strtoull(subject, &end, 16);
    if (*end)
        return fail(error, "'%s' is not an address; write it as --list does", subject);
    *block = block_index_find(&census->reach.index, address);
    return *block != ID_NONE ||
           fail(error, "%s is in no block that is in use%s; --list shows those that are", subject,
                spans_contain(&census->heap.accounted, address) ? ", but in the heap's free memory" : "");
}

static char *describe_memory(struct space *space, uint64_t address, int root)
{
    enum { THREAD_DATA_REACH = 64 << 10, THREAD_CONTROL_SIZE = 2304 };
    char *variable = variable_at(space, address, root);
    if (variable)
        return variable;
    vector_for_each(thread, &space->threads) {
        if (address - (thread->thread_pointer - THREAD_DATA_REACH) <
                THREAD_DATA_REACH + THREAD_CONTROL_SIZE &&
            space_region(space, address) == space_region(space, thread->thread_pointer))
            return must_asprintf("the thread-local data of thread %" PRIu64 ", or memory near it",
                                 thread->tid);
    }
    const struct region *region = space_region(space, address);
    return region && *region->path ? must_asprintf("a mapping of %s", region->path)
                                   : must_strdup("an anonymous mapping");
}

static char *describe_root(struct space *space, struct holder holder, int root)
{
    uint64_t where = holder.where;
    if (holder.kind == ROOT_REGISTER)
        return must_asprintf("a register of thread %" PRIu64, where);
    if (holder.kind == ROOT_KERNEL)
        return must_strdup("an epoll instance in the kernel");
    if (holder.kind == ROOT_MEMORY) {
        AUTO_FREE char *memory = describe_memory(space, where, root);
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

static void put_link(const struct census *census, uint32_t from, uint32_t to, FILE *out)
{
    const struct heap_block *holder = &census->heap.blocks[from], *held = &census->heap.blocks[to];
    uint64_t offset = 0;
    while (offset < holder->size &&
           space_word(census->space, holder->start + offset) - held->start >= held->size)
        offset += WORD_SIZE;
    fprintf(out, ", whose word at +%" PRIu64 " points to\n", offset);
}

bool explain_why(const struct census *census, const char *subject, int root, FILE *out, struct error *error)
{
    const struct holder *holders = census->reach.holders;
    const uint8_t *fates = census->reach.fates;
    VECTOR(uint32_t) chain = {0};
    uint32_t block;
    if (!find_subject(census, subject, &block, error))
        return false;
    put_block(census, block, true, out);
    vector_push(&chain, block);
    while (holders[block].kind == ROOT_NONE && holders[block].where) {
        block = (uint32_t)holders[block].where - 1;
        vector_push(&chain, block);
    }
    if (holders[block].kind != ROOT_NONE) {
        AUTO_FREE char *described = describe_root(census->space, holders[block], root);
        AUTO_FREE char *text = text_printable(described);
        fprintf(out, " is alive because\n  %s points to\n", text);
    } else if (fates[block] == FATE_UNDECIDED) {
        fputs(" is not held by anything that could be searched\n", out);
        chain.count = 0;
    } else {
        fprintf(out, " is lost:\n  %s points to\n",
                fates[block] == FATE_UNREFERENCED ? "nothing" : "only a ring of lost blocks");
    }
    for (size_t i = chain.count; i-- > 0;) {
        if (i > LINKS_AT_EACH_END && chain.count - 1 - i == LINKS_AT_EACH_END) {
            fprintf(out, "  ... %s more blocks, the last of which points to\n",
                    human_count(i - LINKS_AT_EACH_END + 1).text);
            i = LINKS_AT_EACH_END - 1;
        }
        fputs("  ", out);
        put_block(census, chain.items[i], false, out);
        if (i)
            put_link(census, chain.items[i], chain.items[i - 1], out);
        else
            fputc('\n', out);
    }
    vector_deinit(&chain);
    return true;
}
