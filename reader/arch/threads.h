// Where a thread keeps its registers, its control block and its thread-local data. Each architecture
// implements this in its own folder.
#pragma once

#include "frames.h"
#include "registers.h"
#include "share/elf/image.h"
#include "share/util/cursor.h"
#include "share/util/ranges.h"

// Fills in a thread from the content of a core's NT_PRSTATUS note. Returns false if that is too short.
bool thread_from_core_note(struct thread_registers *thread, struct cursor note);

bool thread_waits_for_epoll(const struct thread_registers *thread);

// The memory in which the static thread-local data of the program and of libc can be expected.
struct range thread_local_area(const struct thread_registers *thread);

// The thread's control block, which is glibc's struct pthread.
struct range thread_control_block(const struct thread_registers *thread);

// Returns the thread's stack without its thread-local data, or an empty range if that is not certain.
struct range thread_stack(const struct byte_source *memory, uint64_t page_size,
                          const struct thread_registers *thread);

// The memory that a thread was given for its stack, its thread-local data and its control block.
struct stack_block {
    uint64_t start, size, guard_size;
};

bool thread_is_control_block(const struct byte_source *memory, uint64_t address);

// Returns false for the main thread, and where the control block makes no sense.
bool thread_stack_block(const struct byte_source *memory, uint64_t page_size, uint64_t control,
                        struct stack_block *block);

// Returns the control block of a stack that ends where `mapping` does, or 0.
uint64_t thread_control_block_in(const struct byte_source *memory, uint64_t page_size, struct range mapping);

// glibc links control blocks into circular lists, by two words at this offset. Each list has a head
// elsewhere.
extern const uint64_t thread_list_offset;

// Adds the static thread-local data of each module, sorted. A range may extend past its module's data.
void thread_local_blocks(const struct byte_source *memory, uint64_t control, range_list *blocks);

// Returns the static thread-local data of the first module that has any, or an empty range.
struct range thread_first_local_block(const struct byte_source *memory, uint64_t control);

// Returns the registers from which the thread's stack is unwound.
struct registers thread_frame_registers(const struct thread_registers *thread);
