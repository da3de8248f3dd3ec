#include "share/util/units.h"

#include "share/util/compiler.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct human human_bytes(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct human human;
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1023.5; unit++)
        value /= 1024;
    int decimals = unit == 0 ? 0 : (value < 99.95) + (value < 9.995);
    snprintf(human.text, sizeof human.text, "%.*f %s", decimals, value, units[unit]);
    return human;
}

struct human human_count(uint64_t count)
{
    struct human human;
    char digits[24], *out = human.text;
    int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    for (int i = 0; i < length; i++) {
        if (i && (length - i) % 3 == 0)
            *out++ = ',';
        *out++ = digits[i];
    }
    *out = '\0';
    return human;
}

struct human human_duration(uint64_t microseconds)
{
    struct human human;
    uint64_t seconds = microseconds / 1000000;
    if (microseconds < 1000)
        snprintf(human.text, sizeof human.text, "%" PRIu64 " us", microseconds);
    else if (seconds < 1)
        snprintf(human.text, sizeof human.text, "%" PRIu64 " ms", microseconds / 1000);
    else if (seconds < 60)
        snprintf(human.text, sizeof human.text, "%" PRIu64 ".%" PRIu64 " s", seconds,
                 microseconds / 100000 % 10);
    else if (seconds < 3600)
        snprintf(human.text, sizeof human.text, "%" PRIu64 " min %" PRIu64 " s", seconds / 60, seconds % 60);
    else if (seconds / 86400 < 3)
        snprintf(human.text, sizeof human.text, "%" PRIu64 " h %" PRIu64 " min", seconds / 3600,
                 seconds / 60 % 60);
    else
        snprintf(human.text, sizeof human.text, "%" PRIu64 " d %" PRIu64 " h", seconds / 86400,
                 seconds / 3600 % 24);
    return human;
}

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t");
}

// Reads "12" or "1.5"; strtod alone would also take signs, exponents, hexadecimal and "inf".
static bool read_decimal(const char **text, double *value)
{
    char digits[32], *end;
    size_t length = strspn(*text, "0123456789.");
    if (length == 0 || length >= sizeof digits)
        return false;
    snprintf(digits, sizeof digits, "%.*s", (int)length, *text);
    *value = strtod(digits, &end);
    *text = skip_spaces(*text + length);
    return *end == '\0';
}

// Returns the unit's microseconds, or 0.
static double read_time_unit(const char **text)
{
    static const struct {
        const char *names;
        double microseconds;
    } units[] = {
        {" ms msec ", 1e3},
        {" s sec secs second seconds ", 1e6},
        {" m min mins minute minutes ", 60e6},
        {" h hr hrs hour hours ", 3600e6},
        {" d day days ", 86400e6},
    };
    char word[16];
    int length = 0;
    while (isalpha((unsigned char)(*text)[length]) && length < 10)
        length++;
    snprintf(word, sizeof word, " %.*s ", length, *text);
    *text = skip_spaces(*text + length);
    for (size_t i = 0; i < LENGTH(units); i++) {
        if (strcasestr(units[i].names, word))
            return units[i].microseconds;
    }
    return 0;
}

bool parse_duration(const char *text, uint64_t *microseconds)
{
    double total = 0;
    text = skip_spaces(text);
    for (bool first = true; first || *text; first = false) {
        double value;
        if (!read_decimal(&text, &value))
            return false;
        double unit = first && !*text ? 1e6 : read_time_unit(&text);
        if (unit == 0)
            return false;
        total += value * unit;
    }
    if (total > 1e18)
        return false;
    *microseconds = (uint64_t)(total + 0.5);
    return true;
}

bool parse_size(const char *text, unsigned kilo, uint64_t *size)
{
    static const char prefixes[] = "kmgt";
    double value;
    text = skip_spaces(text);
    if (!read_decimal(&text, &value))
        return false;
    const char *prefix = *text ? strchr(prefixes, tolower((unsigned char)*text)) : NULL;
    for (const char *step = prefixes; prefix && step <= prefix; step++)
        value *= kilo;
    text += prefix ? 1 + (tolower((unsigned char)text[1]) == 'i') : 0;
    text += strncasecmp(text, "bytes", 5) == 0 ? 5 : tolower((unsigned char)*text) == 'b';
    *size = value < 1e18 ? (uint64_t)value : 0;
    return !*skip_spaces(text) && value < 1e18;
}

bool parse_count(const char *text, uint64_t limit, uint64_t *count)
{
    char *end;
    text = skip_spaces(text);
    errno = 0;
    *count = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && !*skip_spaces(end) && errno == 0 && *count <= limit;
}

uint64_t monotonic_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

void sleep_us(uint64_t microseconds)
{
    struct timespec pause = {(time_t)(microseconds / 1000000), (long)(microseconds % 1000000 * 1000)};
    nanosleep(&pause, NULL);
}
