// Prints messages on stderr without garbling the status line or the live view.
#pragma once

#include "share/protocol/api_status.h"
#include "share/util/compiler.h"

#include <stdbool.h>

// Decides whether to show a status line. Call this while stdout is still the same as the program's.
void console_init(bool shares_terminal_with_program);

void console_show_status(const char *line);
void console_clear_status(void);

void console_say(const char *format, ...) PRINTF_LIKE(1, 2);

// If libmemattach started this process, tells it what the last message means.
void console_send_status(enum api_status status);

// While the live view has the terminal, the status line is hidden and messages are queued.
void console_hold(bool holding);
