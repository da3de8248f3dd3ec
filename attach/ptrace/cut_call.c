#include "attach/ptrace/cut_call.h"

#include "attach/process/filters.h"
#include "attach/ptrace/remainder.h"
#include "share/util/units.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>

static bool is_interruption(long result)
{
    return result == -EINTR || is_restart_code(result);
}

// If the thread is still finishing a call that an earlier stop cut, this recovers the original call. Returns
// the result of the thread's latest call, or 0 if that result is not an amount of data.
static long unwrap(struct cut_call *cut, const struct stub *stub, const struct cpu_registers *registers)
{
    uint8_t frame[512];
    struct stub_remainder remainder;
    struct stub_step step;
    long result = (long)CPU_SYSCALL_RESULT(registers);
    *cut = (struct cut_call){.program = *registers, .stopped_us = monotonic_us()};
    if (cpu_syscall(registers).number < 0)
        return 0;
    if (!target_read(stub->target, CPU_SP(registers), frame, stub_remainder_body_at) ||
        !stub_read_remainder(&cut->program, stub->address, frame, &remainder))
        return result;
    if (!target_read(stub->target, remainder.step, &step, sizeof step))
        return 0;
    cut->is_in_stub = true;
    cut->done = (uint64_t)remainder.done;
    cut->deadline_us = remainder.deadline_us;
    cut->message_length = step.message_length;
    cut->call.control_size = remainder.control_size;
    cut->call.stops_before_control_messages = step.kind != STEP_PLAIN;
    memcpy(&cut->call.file, remainder.settings, sizeof cut->call.file);
    return step.moves_data ? result : MINIMUM(result, 0);
}

void cut_call_observe(struct cut_call *cut, const struct stub *stub, const struct cpu_registers *registers)
{
    cut->was_cut = is_interruption(unwrap(cut, stub, registers));
    cut->is_in_stub = false;
}

static uint64_t find_deadline(const struct cut_call *cut, pid_t tid, const struct activity *seen)
{
    // The scheduler's clock leaves some time out.
    enum { MARGIN_DIVISOR = 32 };
    const struct blocking_call *call = &cut->call;
    uint64_t deadline_us = activity_deadline_us(seen, tid, &call->syscall);
    if (deadline_us)
        return deadline_us;
    // These calls return what they have when their time is up, or check for a signal before they check the
    // time.
    bool may_have_ended = call->signature->transfer != TRANSFER_NONE || call->timeout == TIMEOUT_OF_FILE;
    uint64_t slept_us = may_have_ended ? activity_time_off_cpu_us(seen, tid) : 0;
    if (slept_us >= call->timeout_us - call->timeout_us / MARGIN_DIVISOR)
        return cut->stopped_us;
    // The thread's last sleep may have been one of several. If the timeout did not end it, the socket is
    // ready.
    if (slept_us >= call->timeout_us / 2 && call->wanted > 1 && remainder_polls_for_the_rest(call))
        return cut->stopped_us + 1;
    return cut->stopped_us + call->timeout_us;
}

// Ends a call on a file whose timeout has expired. Returns false if a remainder must still clear an error
// from the socket.
static bool end_timed_out(struct cut_call *cut, pid_t tid, long result, struct cpu_registers *registers)
{
    if (result > 0 && cut->call.syscall.number == SYS_recvmmsg)
        return false;
    if (result == -EINTR) {
        CPU_SYSCALL_RESULT(registers) = (uint64_t)-EAGAIN;
        cpu_set_registers(tid, registers);
    }
    cut->was_cut = cut->is_in_stub = false;
    return true;
}

// Returns true if a successful call has moved less than it was waiting for.
static bool is_short(const struct cut_call *cut, const struct target *target, long result)
{
    const struct blocking_call *call = &cut->call;
    uint64_t done = cut->done + (uint64_t)result;
    // io_uring_enter returns the number of submissions, and waits only if it has submitted all of them.
    if (call->signature->transfer == TRANSFER_IO_URING)
        return call->wanted && done == (uint32_t)call->syscall.arguments[1];
    // MSG_WAITALL means nothing to a datagram socket.
    if (call->reads && call->file.kind == FILE_UNREAD_SOCKET)
        return false;
    return result > 0 && (done < call->wanted || remainder_has_half_message(call, target, done));
}

// After any stop, a sleep or a poll continues as restart_syscall, for which a filter may kill the program.
static bool may_restart_by_itself(pid_t tid, long result)
{
    return result != -ERESTART_RESTARTBLOCK || filters_allow(tid, SYS_restart_syscall, (uint64_t[6]){0});
}

static bool allows_steps(const struct remainder *remainder, const struct blocking_call *call, pid_t tid)
{
    for (const struct stub_step *step = remainder->steps; step < remainder->steps + remainder->step_count;
         step++) {
        if (step->syscall.number != call->syscall.number &&
            !filters_allow(tid, (int)step->syscall.number, step->syscall.arguments))
            return false;
    }
    return true;
}

static bool write_remainder(struct cut_call *cut, struct stub *stub, pid_t tid,
                            struct cpu_registers *registers)
{
    struct cpu_registers changed = cut->program;
    struct remainder remainder;
    struct stack_frame frame;
    if (!stub->address ||
        !remainder_init(&remainder, &cut->call, stub->target, &changed, cut->done, cut->deadline_us))
        return false;
    if (!allows_steps(&remainder, &cut->call, tid)) {
        cut->call.can_poll = false;
        if (!remainder_init(&remainder, &cut->call, stub->target, &changed, cut->done, cut->deadline_us) ||
            !allows_steps(&remainder, &cut->call, tid))
            return false;
    }
    stub_keep(stub);
    do {
        if (!stub->path.is_checked)
            unwind_path_next(&stub->path, stub->modules);
        changed = cut->program;
        stub_prepare_remainder(&changed, &frame, stub->address, &stub->path.places, &remainder.head,
                               remainder.body, remainder.body_size);
        if (!target_write_stack(stub->target, tid, frame.address, frame.bytes, frame.size))
            return false;
    } while (!unwind_path_check(&stub->path, stub->modules, &changed, CPU_PC(&cut->program)));
    *registers = changed;
    return cut->is_in_stub = true;
}

static void retime_in_place(const struct cut_call *cut, pid_t tid, struct cpu_registers *registers)
{
    struct syscall syscall = cut->call.syscall;
    syscall.arguments[cut->call.signature->timeout_at] = remainder_milliseconds(cut->deadline_us);
    cpu_set_syscall(registers, &syscall);
    CPU_SYSCALL_RESULT(registers) = (uint64_t)-ERESTARTNOHAND;
    cpu_set_registers(tid, registers);
}

static bool needs_remainder(const struct cut_call *cut, long result, bool restarts_by_itself)
{
    const struct blocking_call *call = &cut->call;
    if (cut->done || cut->is_in_stub)
        return true;
    if (!call->timeout_us || (call->signature->uses_restart_syscall && restarts_by_itself))
        return false;
    // poll can wait in place of a call that has moved nothing and that any signal would make fail.
    return call->timeout != TIMEOUT_OF_FILE || (result == -EINTR && call->can_poll);
}

// Adds the bytes just sent to the message's length, as the stub was about to. The call can then be finished
// from that length alone.
static long count_into_message(const struct cut_call *cut, const struct target *target, pid_t tid,
                               struct cpu_registers *registers)
{
    uint32_t length = 0, sent = (uint32_t)CPU_SYSCALL_RESULT(registers);
    target_read(target, cut->message_length, &length, sizeof length);
    length += sent;
    CPU_SYSCALL_RESULT(registers) = (uint64_t)-EINTR;
    cpu_set_registers(tid, registers);
    target_write(target, cut->message_length, &length, sizeof length);
    return -EINTR;
}

static void finish(struct cut_call *cut, struct stub *stub, pid_t tid, long result,
                   struct cpu_registers *registers)
{
    cut->done += (uint64_t)MAXIMUM(result, 0);
    cut->has_updated_timeout = result == -ERESTARTNOHAND && cut->call.timeout >= TIMEOUT_UPDATED_TIMESPEC;
    if (cut->call.timeout == TIMEOUT_OF_FILE && cut->deadline_us == cut->stopped_us &&
        end_timed_out(cut, tid, result, registers))
        return;
    bool restarts_by_itself = may_restart_by_itself(tid, result);
    cut->is_retimed =
        !cut->is_in_stub && blocking_call_is_retimed_in_place(&cut->call, stub->modules, CPU_PC(registers));
    if (cut->is_retimed) {
        retime_in_place(cut, tid, registers);
    } else if (needs_remainder(cut, result, restarts_by_itself) &&
               write_remainder(cut, stub, tid, registers)) {
        cpu_set_registers(tid, registers);
    } else if (result > 0) {
        cut->was_cut = cut->is_in_stub = false;
    } else if (!is_restart_code(result) || !restarts_by_itself) {
        // The kernel restarts the call, unless a signal handler runs.
        CPU_SYSCALL_RESULT(registers) = (uint64_t)-ERESTARTNOHAND;
        cpu_set_registers(tid, registers);
    }
}

static bool has_received_descriptors(const struct target *target, uint64_t header)
{
    struct msghdr message;
    struct cmsghdr control[32];
    if (!target_read(target, header, &message, sizeof message))
        return false;
    message.msg_controllen = MINIMUM(message.msg_controllen, sizeof control);
    if (!target_read(target, (uintptr_t)message.msg_control, control, message.msg_controllen))
        return false;
    message.msg_control = control;
    struct cmsghdr *next = CMSG_FIRSTHDR(&message);
    while (next && (next->cmsg_level != SOL_SOCKET || next->cmsg_type != SCM_RIGHTS))
        next = CMSG_NXTHDR(&message, next);
    return next != NULL;
}

// A recvmsg that has returned has overwritten the size of its control buffer, so the size is taken from
// `earlier`. If it is not known, the size that was used will do for what a protocol adds to every receive,
// but has no room for descriptors. Receiving descriptors ends the call.
static void restore_control_size(struct cut_call *cut, const struct target *target,
                                 const struct blocking_call *earlier, long result,
                                 const struct cpu_registers *registers)
{
    struct blocking_call *call = &cut->call;
    if (!call->takes_control_messages || (result <= 0 && !cut->is_in_stub))
        return;
    bool was_peeking = cut->is_in_stub && earlier->stops_before_control_messages;
    bool is_known = cut->is_in_stub || memcmp(&earlier->syscall, &call->syscall, sizeof call->syscall) == 0;
    if (is_known)
        call->control_size = earlier->control_size;
    call->stops_before_control_messages |= was_peeking || (!is_known && !call->file.cannot_pass_descriptors);
    if (result > 0 && !was_peeking && has_received_descriptors(target, cpu_syscall(registers).arguments[1]))
        call->wanted = 1;
}

void cut_call_repair(struct cut_call *cut, struct stub *stub, pid_t tid, const struct activity *seen,
                     struct cpu_registers *registers)
{
    long result = unwrap(cut, stub, registers);
    if (cut->message_length && (long)CPU_SYSCALL_RESULT(registers) > 0)
        result = count_into_message(cut, stub->target, tid, registers);
    struct syscall syscall = cpu_syscall(&cut->program);
    const struct call_signature *signature = call_signature_of(syscall.number);
    bool may_be_short = signature && signature->transfer != TRANSFER_NONE && result >= 0;
    // close frees the descriptor even when it fails.
    if (syscall.number < 0 || syscall.number == SYS_close || !(is_interruption(result) || may_be_short)) {
        cut->is_in_stub = false;
        return;
    }
    struct blocking_call earlier = cut->is_in_stub ? cut->call : seen->call;
    cut->call = blocking_call_examine(stub->target, tid, &syscall, cut->is_in_stub ? &earlier.file : NULL);
    restore_control_size(cut, stub->target, &earlier, result, registers);
    // A wait that the kernel restarts has no timeout, and has moved nothing.
    cut->needs_socket_settings = cut->call.file.kind == FILE_UNREAD_SOCKET && !cut->is_in_stub &&
                                 !is_restart_code(result) &&
                                 (seen->deadline.estimate_us ||
                                  (cut->call.reads && result > 0 && (uint64_t)result < cut->call.wanted));
    if (cut->needs_socket_settings)
        cut->asleep_since_us = activity_deadline_us(seen, tid, &syscall);
    cut->was_cut = is_interruption(result) || is_short(cut, stub->target, result);
    cut->is_in_stub &= cut->was_cut;
    if (cut->was_cut && cut->call.timeout_us && !cut->deadline_us)
        cut->deadline_us = find_deadline(cut, tid, seen);
    if (cut->was_cut)
        finish(cut, stub, tid, result, registers);
}

void cut_call_repair_with(struct cut_call *cut, struct stub *stub, pid_t tid, const struct open_file *file,
                          struct cpu_registers *registers)
{
    long result = (long)CPU_SYSCALL_RESULT(&cut->program);
    uint64_t since_us = cut->asleep_since_us ? cut->asleep_since_us : cut->stopped_us;
    *registers = cut->program;
    *cut = (struct cut_call){.program = *registers,
                             blocking_call_examine(stub->target, tid, &cut->call.syscall, file),
                             .stopped_us = cut->stopped_us};
    restore_control_size(cut, stub->target, &(struct blocking_call){0}, result, registers);
    cut->was_cut = is_interruption(result) || is_short(cut, stub->target, result);
    cut->deadline_us = cut->call.timeout_us ? MAXIMUM(since_us + cut->call.timeout_us, cut->stopped_us) : 0;
    if (cut->was_cut)
        finish(cut, stub, tid, result, registers);
    cpu_set_registers(tid, registers);
}

// A timespec and a timeval both consist of seconds and a fraction.
static void shorten_updated_timeout(const struct cut_call *cut, const struct target *target)
{
    uint64_t address = cut->call.syscall.arguments[cut->call.signature->timeout_at];
    int64_t per_us = cut->call.timeout == TIMEOUT_UPDATED_TIMESPEC ? 1000 : 1, per_second = 1000000 * per_us,
            time[2];
    if (!address || !target_read(target, address, time, sizeof time) || time[0] > INT32_MAX)
        return;
    int64_t left = time[0] * per_second + time[1] - (int64_t)(monotonic_us() - cut->stopped_us) * per_us;
    left = MAXIMUM(left, 0);
    target_write(target, address, (int64_t[]){left / per_second, left % per_second}, sizeof time);
}

void cut_call_resume(struct cut_call *cut, struct stub *stub, pid_t tid, struct cpu_registers *registers)
{
    if (cut->is_retimed)
        retime_in_place(cut, tid, registers);
    else if (cut->is_in_stub && cut->deadline_us && write_remainder(cut, stub, tid, registers))
        cpu_set_registers(tid, registers);
    else if (cut->has_updated_timeout)
        shorten_updated_timeout(cut, stub->target);
    *cut = (struct cut_call){0};
}
