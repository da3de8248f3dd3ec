// The blocking system calls that newer architectures lack, as rows of the table in process/blocking_call.c.
// clang-format off
CALL(epoll_wait, .timeout = TIMEOUT_MILLISECONDS, 3, .is_applications = true),
CALL(select, .timeout = TIMEOUT_UPDATED_TIMEVAL, 4, .is_applications = true),
CALL(poll, .timeout = TIMEOUT_MILLISECONDS, 2, .uses_restart_syscall = true, .is_applications = true),
CALL(pause),
CALL(open),
CALL(creat),
CALL(vfork, .behaviour = IGNORES_SIGNALS),
