// What the library is told of the pools that --pool describes.
#pragma once

#include <stdint.h>

struct pool_settings {
    uint32_t count;
};
