#include "attach/ptrace/remote_stack.h"

#include <libunwind-ptrace.h>

// libunwind exports this search, which libunwind-ptrace uses too, but does not declare it.
extern int UNW_OBJ(dwarf_search_unwind_table)(unw_addr_space_t, unw_word_t, unw_dyn_info_t *,
                                              unw_proc_info_t *, int, void *);

enum { LARGEST_SIGNAL_FRAME = 64 << 10 };

struct unwinding {
    struct modules *modules;
    struct cpu_registers registers;
};

// libunwind's own version opens the module's file, which may be deleted or inside a container.
static int find_proc_info(unw_addr_space_t space, unw_word_t pc, unw_proc_info_t *info, int need_rules,
                          void *argument)
{
    enum { VERSION_AND_USUAL_ENCODINGS = 0x3b031b01, ENTRY_SIZE = 8 };
    struct unwinding *unwinding = argument;
    const struct module *module = modules_containing(unwinding->modules, pc);
    struct {
        uint32_t format, eh_frame, count;
    } index;
    if (!module || !modules_read(unwinding->modules, module->image.eh_frame_index, &index, sizeof index) ||
        index.format != VERSION_AND_USUAL_ENCODINGS)
        return -UNW_ENOINFO;
    unw_dyn_info_t table = {
        .start_ip = module->image.start,
        .end_ip = module->image.end,
        .format = UNW_INFO_FORMAT_REMOTE_TABLE,
        .u.rti = {.segbase = module->image.eh_frame_index,
                  .table_data = module->image.eh_frame_index + sizeof index,
                  .table_len = (uint64_t)index.count * ENTRY_SIZE / sizeof(unw_word_t)},
    };
    return UNW_OBJ(dwarf_search_unwind_table)(space, pc, &table, info, need_rules, argument);
}

static int access_memory(unw_addr_space_t space, unw_word_t address, unw_word_t *value, int write,
                         void *argument)
{
    (void)space;
    struct unwinding *unwinding = argument;
    return !write && modules_read(unwinding->modules, address, value, sizeof *value) ? 0 : -UNW_EINVAL;
}

static int access_register(unw_addr_space_t space, unw_regnum_t number, unw_word_t *value, int write,
                           void *argument)
{
    struct unwinding *unwinding = argument;
    (void)space;
    return !write && cpu_dwarf_register(&unwinding->registers, number, value) ? 0 : -UNW_EBADREG;
}

// NOLINTNEXTLINE(readability-non-const-parameter): libunwind's signature
static int no_dynamic_info(unw_addr_space_t space, unw_word_t *address, void *argument)
{
    (void)space, (void)address, (void)argument;
    return -UNW_ENOINFO;
}

// The vDSO's getrandom spends its time in a routine that has no unwind data, and by design no frame.
static bool leave_vdso_leaf(unw_addr_space_t space, struct unwinding *unwinding)
{
    struct cpu_registers *registers = &unwinding->registers;
    const struct module *module = modules_containing(unwinding->modules, CPU_PC(registers));
    unw_proc_info_t info;
    uint64_t top_of_stack;
    if (!module || !module->is_vdso || find_proc_info(space, CPU_PC(registers), &info, 0, unwinding) == 0 ||
        !modules_read(unwinding->modules, CPU_SP(registers), &top_of_stack, sizeof top_of_stack) ||
        modules_containing(unwinding->modules, top_of_stack) != module)
        return false;
    cpu_return_from_leaf(registers, top_of_stack);
    return true;
}

void remote_stack_read(struct remote_stack *stack, struct modules *modules,
                       const struct cpu_registers *registers)
{
    unw_accessors_t accessors = {
        .find_proc_info = find_proc_info,
        .put_unwind_info = _UPT_put_unwind_info,
        .get_dyn_info_list_addr = no_dynamic_info,
        .access_mem = access_memory,
        .access_reg = access_register,
    };
    struct unwinding unwinding = {modules, *registers};
    unw_addr_space_t space = unw_create_addr_space(&accessors, 0);
    unw_cursor_t cursor;
    stack->pcs.count = 0;
    stack->signal_frame_count = 0;
    stack->changes_stacks = false;
    modules_forget_pages(modules);
    if (space && leave_vdso_leaf(space, &unwinding))
        vector_push(&stack->pcs, CPU_PC(registers));
    if (space && unw_init_remote(&cursor, space, &unwinding) == 0) {
        unw_word_t inner_sp = CPU_SP(registers);
        bool follows_signal_frame = false;
        do {
            unw_word_t pc = 0, sp = 0;
            unw_get_reg(&cursor, UNW_REG_SP, &sp);
            unw_get_reg(&cursor, UNW_REG_IP, &pc);
            vector_push(&stack->pcs, pc - (stack->pcs.count > 0));
            // Versions of libunwind differ in which side of the kernel's frame they mark.
            bool is_signal_frame = unw_is_signal_frame(&cursor) > 0;
            stack->changes_stacks |=
                (is_signal_frame || follows_signal_frame) && sp - inner_sp > LARGEST_SIGNAL_FRAME;
            stack->signal_frame_count += is_signal_frame && !follows_signal_frame;
            stack->signal_frame = is_signal_frame ? stack->pcs.count - 1 : stack->signal_frame;
            follows_signal_frame = is_signal_frame;
            inner_sp = sp;
        } while (stack->pcs.count < REMOTE_STACK_MAX_DEPTH && unw_step(&cursor) > 0);
    }
    if (space)
        unw_destroy_addr_space(space);
}
