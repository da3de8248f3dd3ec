// Callbacks for a decoder that runs without a program. No symbols are looked up, and no thread has a name.
#pragma once

#include "reader/record/events/events.h"

static void ignore_module(void *context, const struct placed_module *module, const char *path,
                          const struct build_id *build_id)
{
    (void)context, (void)module, (void)path, (void)build_id;
}

static void ignore_frame(void *context, uint32_t frame, uint32_t module, uint64_t offset)
{
    (void)context, (void)frame, (void)module, (void)offset;
}

static char *no_thread_name(void *context, uint64_t tid)
{
    (void)context, (void)tid;
    return NULL;
}

static inline void ignore_text(void *context, const char *text)
{
    (void)context, (void)text;
}

static inline struct events_listener silent_listener(void)
{
    return (struct events_listener){
        {ignore_module, ignore_frame, NULL}, no_thread_name, ignore_text, ignore_text};
}
