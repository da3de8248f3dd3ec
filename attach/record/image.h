// What a reader is told of a program's image. A forked child runs before its reader does, so this is taken
// while the child waits, and is handed over later. Meanwhile memattach stands in for the reader in the shared
// header: it keeps the heartbeat going, and the kernel notes its death there.
#pragma once

#include "attach/inject/channel.h"
#include "share/protocol/control.h"

struct image {
    struct control_message message;
    int program; // the executable, or -1
    VECTOR(struct reserved_range) reserved;
    struct stand_in *stand_in; // NULL unless memattach stands in for the reader
};

// Fills in the time, the pids, the RSS and the command. The caller does the rest of the message.
void image_init(struct image *image, const struct target *target);
void image_deinit(struct image *image);

// Takes what the reader would otherwise read in /proc, and stands in for it. Returns false if the process
// must wait for its reader after all.
bool image_prepare_late_start(struct image *image, int shared_memory);

// Call this several times a second, until the reader has answered.
void image_beat(const struct image *image);

// Returns false if the reader has ended.
bool image_send(const struct image *image, int reader, int root, const struct channel *channel);
