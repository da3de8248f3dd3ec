// What memattach tells the user on stderr while it records, and at the end.
#pragma once

#include "attach/recording.h"

// Whether stderr is a terminal on which a line can be rewritten.
bool console_can_redraw(void);

// Decides whether there is a status line. Call it while stdout is still the program's.
void console_init(bool shares_terminal_with_program);

void console_show_status(const struct options *options, uint64_t elapsed_us, uint64_t live_bytes,
                         uint64_t allocations_per_s, size_t process_count);
void console_clear_status(void);

void console_say(const char *format, ...) PRINTF_LIKE(1, 2);

// While another has the terminal, there is no status line, and what is said waits.
void console_hold(bool holding);

void console_announce(const struct recording *recording, const struct options *options);

// Prints why the recording ended, its totals and the next command. False if it ended in failure.
bool console_summarise(const struct recording *recording, const struct options *options);
