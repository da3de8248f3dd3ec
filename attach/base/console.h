// Messages on stderr, around a status line and a view that may have the terminal.
#pragma once

#include "share/util/compiler.h"

#include <stdbool.h>

// Whether stderr is a terminal on which a line can be rewritten.
bool console_can_redraw(void);

// Decides whether there is a status line. Call it while stdout is still the program's.
void console_init(bool shares_terminal_with_program);

void console_show_status(const char *line);
void console_clear_status(void);

void console_say(const char *format, ...) PRINTF_LIKE(1, 2);

// While another has the terminal, there is no status line, and what is said waits.
void console_hold(bool holding);
