// `memattach-reader store`, which runs beside a watch and keeps its folder within the bound.
#pragma once

#include <stdint.h>

// Returns the exit status, once the other end of `control` is closed.
int store_main(int control, int directory, uint64_t keep_bytes);
