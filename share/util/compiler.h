// Compiler attributes and small macros. Needs no library, so preload/ may use it.
#pragma once

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define RARELY_CALLED __attribute__((noinline, cold))
#define PRINTF_LIKE(format_at, arguments_at) __attribute__((format(printf, format_at, arguments_at)))

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define MINIMUM(a, b) ((a) < (b) ? (a) : (b))
#define MAXIMUM(a, b) ((a) > (b) ? (a) : (b))
#define ROUND_DOWN(value, unit) ((value) / (unit) * (unit))
#define ROUND_UP(value, unit) ROUND_DOWN((value) + (unit)-1, unit)
// Gives -1, 0 or 1, as qsort expects.
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))
