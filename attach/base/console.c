#include "attach/base/console.h"

#include "share/util/error.h"
#include "share/util/memory.h"
#include "share/util/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

static bool has_status_line, status_is_shown, is_held;
static VECTOR(char *) held_lines;

void console_init(bool shares_terminal_with_program)
{
    const char *terminal = getenv("TERM");
    // Under run, a status line would garble the program's output.
    has_status_line = isatty(STDERR_FILENO) && !(terminal && text_equal(terminal, "dumb")) &&
                      !(shares_terminal_with_program && isatty(STDOUT_FILENO));
}

void console_show_status(const char *line)
{
    struct winsize window = {0};
    if (!has_status_line || is_held || tcgetpgrp(STDERR_FILENO) != getpgrp())
        return;
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    fprintf(stderr, "\r%.*s\033[K", window.ws_col ? window.ws_col - 1 : (int)strlen(line), line);
    status_is_shown = true;
}

void console_clear_status(void)
{
    if (status_is_shown)
        fputs("\r\033[K", stderr);
    status_is_shown = false;
}

void console_say(const char *format, ...)
{
    char line[sizeof(struct error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    console_clear_status();
    if (is_held)
        vector_push(&held_lines, must_strdup(line));
    else
        say("%s", line);
}

void console_send_status(enum api_status status)
{
    if (getenv(API_STATUS_VARIABLE))
        send(STDOUT_FILENO, (char[]){'\0', (char)status}, 2, MSG_NOSIGNAL);
}

void console_hold(bool holding)
{
    console_clear_status();
    is_held = holding;
    if (holding)
        return;
    vector_for_each(line, &held_lines) {
        say("%s", *line);
        free(*line);
    }
    vector_deinit(&held_lines);
}
