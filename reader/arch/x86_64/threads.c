// On x86-64, the thread pointer points to glibc's struct pthread, which is at the top of the thread's stack.
// The static thread-local data lies just below it.
#include "reader/arch/threads.h"

#include <sys/procfs.h>
#include <sys/syscall.h>

enum { CONTROL_SIZE = 2304, CONTROL_ALIGNMENT = 64, THREAD_LOCAL_REACH = 64 << 10 };

// The words of struct pthread that never move. The first also points to the structure itself.
enum { TLS_TABLE = 1, SELF = 2 };

const uint64_t thread_list_offset = 704;

// The table of thread-local data (the DTV) has two words for each module: its data, and since glibc 2.25 the
// block to free unless the data is static. Entry -1 holds their number.
enum { ENTRY_SIZE = 2 * sizeof(uint64_t), MOST_MODULES = 1024 };

bool thread_from_core_note(struct thread_registers *thread, struct cursor note)
{
    struct elf_prstatus status;
    struct user_regs_struct user;
    if (cursor_left(&note) < sizeof status)
        return false;
    memcpy(&status, note.at, sizeof status);
    memcpy(&user, status.pr_reg, sizeof user);
    *thread = (struct thread_registers){.tid = (uint32_t)status.pr_pid};
    registers_set_general(thread, &user);
    return true;
}

bool thread_waits_for_epoll(const struct thread_registers *thread)
{
    return thread->syscall == SYS_epoll_wait || thread->syscall == SYS_epoll_pwait;
}

struct range thread_local_area(const struct thread_registers *thread)
{
    uint64_t end = thread->thread_pointer;
    return (struct range){end - MINIMUM(end, THREAD_LOCAL_REACH), end};
}

struct range thread_control_block(const struct thread_registers *thread)
{
    return (struct range){thread->thread_pointer, thread->thread_pointer + CONTROL_SIZE};
}

static uint64_t read_word(const struct byte_source *memory, uint64_t address)
{
    uint64_t word;
    return memory->read(memory->context, address, &word, sizeof word) ? word : 0;
}

bool thread_is_control_block(const struct byte_source *memory, uint64_t address)
{
    return address && read_word(memory, address) == address &&
           read_word(memory, address + SELF * sizeof(uint64_t)) == address;
}

// The three fields follow one another in struct pthread, at an offset that differs between glibc's versions.
bool thread_stack_block(const struct byte_source *memory, uint64_t page_size, uint64_t control,
                        struct stack_block *block)
{
    uint64_t words[CONTROL_SIZE / sizeof(uint64_t)] = {0};
    if (!thread_is_control_block(memory, control))
        return false;
    memory->read(memory->context, control, words, sizeof words);
    for (size_t i = SELF + 1; i + 2 < LENGTH(words); i++) {
        *block = (struct stack_block){words[i], words[i + 1], words[i + 2]};
        if (block->start && block->start < control &&
            block->start + block->size - control - 1 < 2 * page_size &&
            block->guard_size < control - block->start && block->guard_size % page_size == 0)
            return true;
    }
    return false;
}

static uint64_t thread_local_start(const struct byte_source *memory, const struct thread_registers *thread)
{
    uint64_t start = thread->thread_pointer, table = read_word(memory, start + TLS_TABLE * sizeof(uint64_t));
    uint64_t count = MINIMUM(read_word(memory, table - ENTRY_SIZE), MOST_MODULES);
    for (uint64_t i = 1; i <= count; i++) {
        uint64_t data = read_word(memory, table + i * ENTRY_SIZE);
        start = data > thread->sp && data < start ? data : start;
    }
    return start;
}

struct range thread_stack(const struct byte_source *memory, uint64_t page_size,
                          const struct thread_registers *thread)
{
    struct stack_block block;
    if (!thread_stack_block(memory, page_size, thread->thread_pointer, &block))
        return (struct range){0};
    return (struct range){block.start, thread_local_start(memory, thread)};
}

uint64_t thread_control_block_in(const struct byte_source *memory, uint64_t page_size, struct range mapping)
{
    struct stack_block block;
    for (uint64_t control = mapping.end - CONTROL_ALIGNMENT;
         control >= mapping.end - page_size && control > mapping.start; control -= CONTROL_ALIGNMENT) {
        if (thread_stack_block(memory, page_size, control, &block))
            return control;
    }
    return 0;
}

void thread_local_blocks(const struct byte_source *memory, uint64_t control, range_list *blocks)
{
    uint64_t table = read_word(memory, control + TLS_TABLE * sizeof(uint64_t));
    uint64_t count = MINIMUM(read_word(memory, table - ENTRY_SIZE), MOST_MODULES);
    // Before 2.25 the second word is 1 for static data, which the first module's always is.
    uint64_t static_mark = read_word(memory, table + ENTRY_SIZE + sizeof(uint64_t)) == 1;
    for (uint64_t entry = table + ENTRY_SIZE; count--; entry += ENTRY_SIZE) {
        uint64_t data = read_word(memory, entry);
        if (data && read_word(memory, entry + sizeof(uint64_t)) == static_mark)
            ranges_add(blocks, data, control);
    }
    ranges_sort(blocks);
    for (size_t i = 1; i < blocks->count; i++)
        blocks->items[i - 1].end = blocks->items[i].start;
}

struct range thread_first_local_block(const struct byte_source *memory, uint64_t control)
{
    uint64_t entry = read_word(memory, control + TLS_TABLE * sizeof(uint64_t)) + ENTRY_SIZE;
    uint64_t data = read_word(memory, entry);
    return data && data < control ? (struct range){data, control} : (struct range){0};
}

struct registers thread_frame_registers(const struct thread_registers *thread)
{
    struct user_regs_struct user;
    memcpy(&user, thread->words, sizeof user);
    return (struct registers){user.rip + 1, thread->sp, thread->thread_pointer ? user.rbp : 0};
}
