#include "preload/events/notes.h"

#include "preload/events/thread.h"
#include "share/util/hash.h"

#include <string.h>

// The record's text is the function, a NUL and the file. Returns false if it was dropped.
static bool put_text(struct recorder *recorder, enum wire_kind kind, uint64_t subject, uint64_t detail,
                     const struct frame_text *text)
{
    size_t first = MINIMUM(text->function_size, WIRE_MAX_PATH / 3);
    size_t second = MINIMUM(text->file_size, WIRE_MAX_PATH / 2), size = first + 1 + second;
    uintptr_t outer = thread_mark_recording(recorder->thread);
    uint32_t words = WIRE_WORDS(struct wire_text) + (size + 7) / 8;
    struct wire_text *record = kind == WIRE_MARK ? stream_reserve(&recorder->stream, words)
                                                 : stream_reserve_definition(&recorder->stream, words);
    if (record) {
        *record = (struct wire_text){stream_stamp(&recorder->stream, kind), size, subject, detail};
        memcpy(record->text, text->function, first);
        record->text[first] = '\0';
        memcpy(record->text + first + 1, text->file, second);
        stream_commit(&recorder->stream, words);
    }
    thread_set_busy(recorder->thread, outer);
    return record != NULL;
}

void record_text(struct recorder *recorder, enum wire_kind kind, uint64_t subject, const char *text)
{
    if (!put_text(recorder, kind, subject, 0, &(struct frame_text){text, "", strnlen(text, WIRE_MAX_PATH)}) &&
        kind != WIRE_MARK)
        channel_keep_text(recorder->stream.channel, kind, subject, text);
}

bool record_named_frame(struct recorder *recorder, uint64_t name, enum frame_kind kind,
                        const struct frame_text *text)
{
    bool is_sent = put_text(recorder, WIRE_NAMED_FRAME, name, (uint64_t)text->line << 8 | kind, text);
    if (is_sent)
        sent_stacks_insert(&recorder->session->sent, name);
    return is_sent;
}

uint64_t record_group(struct recorder *recorder, const char *name, size_t size)
{
    uint64_t group = wire_frame_name(hash_bytes(FRAME_GROUP, name, size));
    if (unlikely(!sent_stacks_contain(&recorder->session->sent, group)) &&
        !record_named_frame(recorder, group, FRAME_GROUP, &(struct frame_text){name, "", size}))
        return 0;
    return group;
}

// Notes share the cache of sent stacks. If that forgets one, the reader drops the repetition.
static bool is_new_note(struct recorder *recorder, const char *text)
{
    uint64_t key = wire_frame_name(hash_bytes(WIRE_NOTE, text, strlen(text)));
    bool is_new = !sent_stacks_contain(&recorder->session->sent, key);
    if (is_new)
        sent_stacks_insert(&recorder->session->sent, key);
    return is_new;
}

void record_note(struct recorder *recorder, const char *text)
{
    if (is_new_note(recorder, text))
        record_text(recorder, WIRE_NOTE, 0, text);
}

char *write_decimal(char *at, uint32_t number)
{
    if (number >= 10)
        at = write_decimal(at, number / 10);
    *at = (char)('0' + number % 10);
    return at + 1;
}

void record_forbidden(struct recorder *recorder, const char *loss, const char *call)
{
    char text[128];
    stpcpy(stpcpy(stpcpy(text, loss), ": the program's seccomp filter forbids "), call);
    if (is_new_note(recorder, loss))
        record_note(recorder, text);
}

void enter_and_record_forbidden(const char *loss, const char *call)
{
    struct recorder *recorder = thread_enter(THIS_FRAME());
    if (!recorder)
        return;
    record_forbidden(recorder, loss, call);
    thread_leave(recorder);
}
