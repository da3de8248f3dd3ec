#include "reader/live/terminal.h"

#include "share/util/memory.h"
#include "share/util/text.h"

#include <curses.h>
#include <langinfo.h>
#include <poll.h>
#include <signal.h>
#include <term.h>
#include <wchar.h>

static SCREEN *screen;
static attr_t inks[INK_KINDS];
static bool has_unicode;
static volatile sig_atomic_t is_asked_to_end;

static void note_request_to_end(int number)
{
    (void)number;
    is_asked_to_end = true;
}

// endwin is not safe in a handler, but the process is lost anyway, and the user's terminal need not be.
static void restore_and_die(int number)
{
    if (screen)
        endwin();
    raise(number);
}

static void handle_signals(bool heeds_interrupt)
{
    static const int endings[] = {SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM};
    static const int faults[] = {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, SIGXCPU};
    sigaction(SIGINT, &(struct sigaction){.sa_handler = heeds_interrupt ? note_request_to_end : SIG_IGN},
              NULL);
    for (size_t i = 0; i < LENGTH(endings); i++)
        sigaction(endings[i], &(struct sigaction){.sa_handler = note_request_to_end}, NULL);
    for (size_t i = 0; i < LENGTH(faults); i++)
        sigaction(faults[i], &(struct sigaction){.sa_handler = restore_and_die, .sa_flags = SA_RESETHAND},
                  NULL);
}

static void choose_inks(void)
{
    static const struct {
        short colour;
        attr_t attributes;
    } looks[INK_KINDS] = {
        [INK_PLAIN] = {-1},
        [INK_BOLD] = {-1, A_BOLD},
        [INK_DIM] = {-1, A_DIM},
        [INK_ACCENT] = {COLOR_GREEN},
        [INK_RSS] = {COLOR_BLUE},
        [INK_GROWING] = {COLOR_RED, A_BOLD},
        [INK_WARNING] = {COLOR_YELLOW, A_BOLD},
        [INK_SCRIPT] = {COLOR_YELLOW},
        [INK_BAR] = {COLOR_GREEN, A_REVERSE},
    };
    const char *no_colour = getenv("NO_COLOR");
    bool has_colour =
        !(no_colour && *no_colour) && has_colors() && start_color() == OK && use_default_colors() == OK;
    for (int ink = 0; ink < INK_KINDS; ink++) {
        inks[ink] = looks[ink].attributes;
        if (has_colour && looks[ink].colour >= 0 && init_pair((short)ink, looks[ink].colour, -1) == OK)
            inks[ink] |= COLOR_PAIR(ink);
    }
}

// Asked before newterm, which leaks when it fails, and would clear the screen.
static bool can_move_cursor(void)
{
    int status;
    if (setupterm(NULL, STDOUT_FILENO, &status) != OK)
        return false;
    bool can_move = tigetstr("cup") != NULL;
    del_curterm(cur_term);
    return can_move;
}

bool terminal_open(bool heeds_interrupt, struct error *error)
{
    enum { ESCAPE_DELAY_MS = 50 };
    const char *type = getenv("TERM");
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return fail(
            error,
            "--follow needs a terminal; over ssh use -t, or leave it out for a report of the trace so far");
    handle_signals(heeds_interrupt);
    // Where they are set, ncurses ignores the window's size.
    unsetenv("LINES");
    unsetenv("COLUMNS");
    if (!can_move_cursor() || !(screen = newterm(NULL, stdout, stdin)))
        return fail(error, "cannot draw on a terminal of type '%s'; set TERM to a known one, such as xterm",
                    type ? type : "");
    atexit(terminal_close);
    has_unicode = text_equal(nl_langinfo(CODESET), "UTF-8");
    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, true);
    nodelay(stdscr, true);
    set_escdelay(ESCAPE_DELAY_MS);
    choose_inks();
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

void pen_write(struct pen *pen, enum ink ink, const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    AUTO_FREE char *printable = text_printable(text);
    attrset(pen->is_selected ? A_REVERSE : inks[ink]);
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

void pen_fill(struct pen *pen, enum ink ink, int x)
{
    pen_write(pen, ink, "%*s", MAXIMUM(x - pen->x, 0), "");
}

void pen_chart(struct pen *pen, enum ink ink, int height, const uint64_t *values, size_t count)
{
    enum { LEVELS = 8 };
    static const char *const blocks[LEVELS + 1] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    static const char *const letters[LEVELS + 1] = {" ", "_", ".", ":", "-", "=", "+", "*", "#"};
    // In a list, a full block would touch the curve above it.
    int highest = height == 1 ? LEVELS - 1 : height * LEVELS, left = pen->x;
    uint64_t largest = 1;
    for (size_t i = 0; i < count; i++)
        largest = MAXIMUM(largest, values[i]);
    for (int row = height - 1; row >= 0; row--) {
        struct pen line = {pen->y - row, left, pen->end};
        for (size_t i = 0; i < count; i++) {
            int level = 1 + (int)((double)values[i] / (double)largest * (highest - 1) + 0.5) - row * LEVELS;
            level = MINIMUM(MAXIMUM(level, 0), LEVELS);
            pen_write(&line, ink, "%s", terminal_symbol(blocks[level], letters[level]));
        }
        pen->x = line.x;
    }
}
