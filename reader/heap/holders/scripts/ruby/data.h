// Describes the objects that wrap C structures: threads, closures, weak maps, and those of extensions.
#pragma once

#include "reader/heap/holders/scripts/ruby/state.h"

enum ruby_data_kind {
    DATA_OTHER,
    DATA_VM,
    DATA_RACTOR,
    DATA_THREAD,
    DATA_FIBER,
    DATA_CLOSURE,
    DATA_WEAK,
    DATA_WEAK_KEYS,
};

struct ruby_data {
    enum ruby_data_kind kind;
    uint64_t address; // of the structure, which may lie in the slot; or 0
};

// Takes a T_DATA.
struct ruby_data ruby_data(struct ruby *ruby, uint64_t object);
void ruby_describe_data(struct ruby *ruby, uint32_t block, uint64_t object);
