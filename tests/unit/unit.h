// cmocka, and seeded randomness for the property tests.
#pragma once

#include "share/util/compiler.h"
#include "tests/unit/random.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
// cmocka's macro of this name is not the one in share/util/error.h.
#pragma push_macro("fail")
#undef fail
#include <cmocka.h>
#undef fail
#pragma pop_macro("fail")

#define UNIT_TEST(name) static void name(void **state __attribute__((unused)))
