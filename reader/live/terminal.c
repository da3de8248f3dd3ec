#include "reader/live/terminal.h"

#include "reader/report/style.h"
#include "share/util/text.h"

#include <curses.h>
#include <poll.h>
#include <signal.h>
#include <term.h>
#include <wchar.h>

static SCREEN *screen;
static attr_t attrs[ATTR_KINDS];
static bool has_unicode;
static volatile sig_atomic_t is_asked_to_end;

static void note_request_to_end(int number)
{
    (void)number;
    is_asked_to_end = true;
}

// endwin is not async-signal-safe, but the process is dying anyway and the user's terminal should be
// restored.
static void restore_and_die(int number)
{
    if (screen)
        endwin();
    raise(number);
}

static void handle_signals(bool handles_interrupt)
{
    static const int endings[] = {SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM};
    static const int faults[] = {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, SIGXCPU};
    sigaction(SIGINT, &(struct sigaction){.sa_handler = handles_interrupt ? note_request_to_end : SIG_IGN},
              NULL);
    for (size_t i = 0; i < LENGTH(endings); i++)
        sigaction(endings[i], &(struct sigaction){.sa_handler = note_request_to_end}, NULL);
    for (size_t i = 0; i < LENGTH(faults); i++)
        sigaction(faults[i], &(struct sigaction){.sa_handler = restore_and_die, .sa_flags = SA_RESETHAND},
                  NULL);
}

static void choose_attrs(void)
{
    static const struct {
        short colour;
        attr_t attributes;
    } looks[ATTR_KINDS] = {
        [ATTR_PLAIN] = {-1},
        [ATTR_BOLD] = {-1, A_BOLD},
        [ATTR_DIM] = {-1, A_DIM},
        [ATTR_ACCENT] = {COLOR_GREEN},
        [ATTR_RSS] = {COLOR_BLUE},
        [ATTR_GROWING] = {COLOR_RED, A_BOLD},
        [ATTR_WARNING] = {COLOR_YELLOW, A_BOLD},
        [ATTR_SCRIPT] = {COLOR_YELLOW},
        [ATTR_BAR] = {COLOR_GREEN, A_REVERSE},
    };
    bool has_colour =
        style_user_allows_colour() && has_colors() && start_color() == OK && use_default_colors() == OK;
    for (int attr = 0; attr < ATTR_KINDS; attr++) {
        attrs[attr] = looks[attr].attributes;
        if (has_colour && looks[attr].colour >= 0 && init_pair((short)attr, looks[attr].colour, -1) == OK)
            attrs[attr] |= COLOR_PAIR(attr);
    }
}

// This is checked before newterm, which would clear the screen and leaks memory when it fails.
static bool can_move_cursor(void)
{
    int status;
    if (setupterm(NULL, STDOUT_FILENO, &status) != OK)
        return false;
    bool can_move = tigetstr("cup") != NULL;
    del_curterm(cur_term);
    return can_move;
}

bool terminal_open(bool handles_interrupt, struct error *error)
{
    enum { ESCAPE_DELAY_MS = 50 };
    const char *type = getenv("TERM");
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return fail(
            error,
            "--follow needs a terminal; over ssh use -t, or leave it out for a report of the trace so far");
    handle_signals(handles_interrupt);
    // If these variables are set, ncurses ignores the window's size.
    unsetenv("LINES");
    unsetenv("COLUMNS");
    if (!can_move_cursor() || !(screen = newterm(NULL, stdout, stdin)))
        return fail(error, "cannot draw on a terminal of type '%s'; set TERM to a known one, such as xterm",
                    type ? type : "");
    atexit(terminal_close);
    has_unicode = style_locale_is_unicode();
    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, true);
    nodelay(stdscr, true);
    set_escdelay(ESCAPE_DELAY_MS);
    choose_attrs();
    return true;
}

void terminal_close(void)
{
    SCREEN *closed = screen;
    if (!closed)
        return;
    endwin();
    screen = NULL;
    delscreen(closed);
}

int terminal_wait(int fd, uint64_t timeout_us)
{
    struct pollfd watched[] = {{STDIN_FILENO, POLLIN}, {fd, POLLIN}};
    int key = getch();
    if (key == ERR && !is_asked_to_end) {
        poll(watched, LENGTH(watched), (int)((timeout_us + 999) / 1000));
        key = getch();
    }
    if (is_asked_to_end || watched[0].revents & (POLLHUP | POLLERR | POLLNVAL))
        return ASKED_TO_END;
    return key == ERR ? NO_KEY : key;
}

void terminal_forget_screen(void)
{
    clearok(curscr, true);
}

const char *terminal_symbol(const char *symbol, const char *plain)
{
    return has_unicode ? symbol : plain;
}

struct pen pen_at(int y)
{
    return (struct pen){y, 0, y >= 0 && y < LINES ? COLS : 0};
}

void pen_write(struct pen *pen, enum attr attr, const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    AUTO_FREE char *printable = text_printable(text);
    attrset(pen->is_selected ? A_REVERSE : attrs[attr]);
    size_t length;
    for (const char *at = printable; *at && pen->x < pen->end; at += length) {
        uint32_t letter;
        length = text_decode(at, &letter);
        int width = letter < 0x80 ? 1 : has_unicode ? wcwidth((wchar_t)letter) : 0;
        if (pen->x + 1 == pen->end && at[length + strspn(at + length, " ")])
            mvaddstr(pen->y, pen->x, terminal_symbol("…", ">"));
        else if (width > 0 && pen->x + width <= pen->end)
            mvaddnstr(pen->y, pen->x, at, (int)length);
        else
            mvaddch(pen->y, pen->x, '?');
        pen->x += MAXIMUM(width, 1);
    }
}

void pen_fill(struct pen *pen, enum attr attr, int x)
{
    pen_write(pen, attr, "%*s", MAXIMUM(x - pen->x, 0), "");
}

void pen_chart(struct pen pen, enum attr attr, int height, const struct timeline *timeline, enum curve curve)
{
    size_t count = (size_t)MAXIMUM(pen.end - pen.x, 0);
    // In a list, a full block would touch the curve above it.
    int highest = height == 1 ? CURVE_LEVELS - 1 : height * CURVE_LEVELS;
    AUTO_FREE uint64_t *heights = style_curve_heights(timeline, curve, count, highest, 0);
    for (int row = 0; row < height; row++) {
        struct pen line = {pen.y + height - 1 - row, pen.x, pen.end};
        for (size_t i = 0; i < count; i++) {
            int level = MINIMUM(MAXIMUM((int)heights[i] - row * CURVE_LEVELS, 0), CURVE_LEVELS);
            pen_write(&line, attr, "%s", style_curve_symbol((size_t)level, has_unicode));
        }
    }
}
