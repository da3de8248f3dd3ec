#include "reader/heap/holders/native/module_names.h"

#include "reader/symbols/request.h"
#include "share/util/files.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

void module_names_init(struct module_names *names, struct steps *steps, uint32_t class_count)
{
    *names = (struct module_names){.class_count = class_count,
                                   .class_layouts = must_calloc(class_count, sizeof(uint32_t))};
    layouts_init(&names->layouts, steps);
}

void module_names_deinit(struct module_names *names)
{
    layouts_deinit(&names->layouts);
    vector_deinit(&names->variables);
    for (size_t kind = 0; kind < VARIABLE_KINDS; kind++)
        vector_deinit(&names->ranges[kind]);
    free(names->class_layouts);
}

// The part's own ids start at 0. Those of its layouts are moved up by `first_layout`, but for 0.
struct answer {
    struct cursor cursor;
    VECTOR(uint32_t) names;
    uint32_t first_layout, layout_count;
};

// Returns 0 for a number that is too large.
static uint32_t take_below(struct answer *answer, uint64_t limit)
{
    uint64_t value = cursor_varint(&answer->cursor);
    if (value >= MINIMUM(limit, INT32_MAX))
        cursor_fail(&answer->cursor);
    return answer->cursor.failed ? 0 : (uint32_t)value;
}

static uint32_t take_count(struct answer *answer)
{
    return take_below(answer, cursor_left(&answer->cursor));
}

static uint32_t take_name(struct answer *answer)
{
    uint32_t index = take_below(answer, answer->names.count);
    return index ? answer->names.items[index] : 0;
}

static uint32_t take_layout(struct answer *answer)
{
    uint32_t id = take_below(answer, answer->layout_count);
    return id ? answer->first_layout + id : 0;
}

static void take_layouts(struct answer *answer, struct layouts *layouts)
{
    size_t first_member = layouts->members.count;
    answer->first_layout = (uint32_t)layouts->list.count;
    answer->layout_count = take_count(answer);
    for (uint32_t i = 0; i < answer->layout_count; i++) {
        struct layout layout = {take_below(answer, LAYOUT_KINDS)};
        layout.name = take_name(answer);
        layout.size = cursor_varint(&answer->cursor) % SPACE_END;
        layout.target = take_layout(answer);
        layout.first_member = (uint32_t)first_member + take_below(answer, INT32_MAX);
        layout.member_count = take_below(answer, MOST_MEMBERS + 1);
        layout.end_distance = take_below(answer, MOST_END_DISTANCE + 1);
        layouts_add(layouts, layout);
    }
    for (uint32_t count = take_count(answer); count--;) {
        struct member member = {cursor_varint(&answer->cursor)};
        member.layout = take_layout(answer);
        member.name = take_name(answer);
        vector_push(&layouts->members, member);
    }
    for (size_t id = answer->first_layout; id < layouts->list.count; id++) {
        struct layout *layout = &layouts->list.items[id];
        if ((size_t)layout->first_member + layout->member_count > layouts->members.count) {
            cursor_fail(&answer->cursor);
            layout->member_count = 0;
        }
    }
}

static void take_variable(struct answer *answer, struct module_names *names)
{
    struct named_variable variable = {take_below(answer, VARIABLE_KINDS)};
    uint64_t start = cursor_varint(&answer->cursor) % SPACE_END,
             size = cursor_varint(&answer->cursor) % SPACE_END;
    variable.label = steps_add(names->layouts.steps, NO_STEPS, take_name(answer));
    variable.label = steps_add(names->layouts.steps, variable.label, take_name(answer));
    variable.layout = take_layout(answer);
    if (answer->cursor.failed || variable.label == NO_STEPS)
        return;
    // Of two variables that start at one address, the smaller is an inlined call's name for a part of the
    // other.
    vector_push(&names->ranges[variable.kind], (struct range){start, start + size, names->variables.count,
                                                              (uint32_t)MINIMUM(size, UINT32_MAX)});
    vector_push(&names->variables, variable);
}

bool module_names_take(struct module_names *names, struct cursor part)
{
    struct answer answer = {part};
    for (uint32_t count = take_count(&answer); count--;) {
        struct cursor text = cursor_counted(&answer.cursor);
        vector_push(&answer.names, text.failed ? 0
                                               : string_pool_add(&names->layouts.steps->names,
                                                                 (const char *)text.at, cursor_left(&text)));
    }
    take_layouts(&answer, &names->layouts);
    for (uint32_t count = take_count(&answer); count--;)
        take_variable(&answer, names);
    for (uint32_t count = take_count(&answer); count--;) {
        uint32_t class = take_below(&answer, names->class_count), layout = take_layout(&answer);
        if (class && !names->class_layouts[class])
            names->class_layouts[class] = layout;
    }
    vector_deinit(&answer.names);
    return !answer.cursor.failed;
}

bool module_names_read(struct module_names *names, const struct module_question *question)
{
    AUTO_CLOSE int fd = memfd_create("names", MFD_CLOEXEC);
    pid_t child = fd < 0 ? -1 : fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        // A limit on processor time holds whatever signals memattach was started with.
        setrlimit(RLIMIT_CPU, &(struct rlimit){SYMBOL_WORKER_TIMEOUT_S, SYMBOL_WORKER_TIMEOUT_S});
        module_reader_answer(question, fd);
        _exit(0);
    }
    if (child < 0)
        return false;
    TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    size_t size = (size_t)MAXIMUM(lseek(fd, 0, SEEK_END), 0);
    AUTO_FREE uint8_t *bytes = must_calloc(size + 1, 1);
    struct cursor answer = cursor_over(bytes, pread_fully(fd, bytes, size, 0) ? size : 0);
    for (int part = 0; part < ANSWER_PARTS; part++) {
        if (!module_names_take(names, cursor_counted(&answer)))
            return false;
    }
    return cursor_fixed(&answer, 1) == ANSWER_IS_WHOLE;
}

void module_names_sort(struct module_names *names)
{
    for (size_t kind = 0; kind < VARIABLE_KINDS; kind++)
        ranges_sort(&names->ranges[kind]);
}

const struct named_variable *module_names_find(const struct module_names *names, uint64_t address,
                                               struct range *range)
{
    for (size_t kind = VARIABLE_KINDS; kind-- > 0;) {
        const struct range *found = ranges_find(&names->ranges[kind], address);
        if (found) {
            *range = *found;
            return &names->variables.items[found->value];
        }
    }
    return NULL;
}
