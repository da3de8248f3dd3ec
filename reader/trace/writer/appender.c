#include "reader/trace/writer/appender.h"

#include "share/util/files.h"
#include "share/util/units.h"

#include <errno.h>

enum { COMPRESSION_LEVEL = 1, RETRY_US = 200000 };

ZSTD_CCtx *compressor_new(void)
{
    ZSTD_CCtx *compressor = ZSTD_createCCtx();
    if (compressor) {
        ZSTD_CCtx_setParameter(compressor, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
        ZSTD_CCtx_setParameter(compressor, ZSTD_c_checksumFlag, 1);
    }
    return compressor;
}

bool put_frame(buffer *out, ZSTD_CCtx *compressor, const void *records, size_t size)
{
    if (size > TRACE_MAX_FRAME_SIZE)
        return false;
    size_t room = ZSTD_compressBound(size);
    vector_reserve(out, out->count + room);
    size_t used = ZSTD_compress2(compressor, out->items + out->count, room, records, size);
    out->count += ZSTD_isError(used) ? 0 : used;
    return !ZSTD_isError(used);
}

uint64_t appender_write(struct appender *appender, const buffer *frames)
{
    pthread_mutex_lock(&appender->lock);
    off_t before = lseek(appender->fd, 0, SEEK_CUR);
    while (!appender->failure && !write_fully(appender->fd, frames->items, frames->count)) {
        int failure = errno;
        // Half a frame would make zstd reject the whole file, so it is cut off. memreport copes even if that
        // fails.
        bool is_whole = before > 0 && ftruncate(appender->fd, before) == 0 &&
                        lseek(appender->fd, before, SEEK_SET) == before;
        if (is_whole && (failure == ENOSPC || failure == EDQUOT) &&
            monotonic_us() < appender->waits_for_room_until_us)
            sleep_us(RETRY_US);
        else
            appender->failure = failure;
    }
    uint64_t size = appender->failure ? 0 : (appender->size += frames->count);
    pthread_mutex_unlock(&appender->lock);
    return size;
}
