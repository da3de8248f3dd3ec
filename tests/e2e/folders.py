"""Writes a watch's folder as memattach-trace(5) describes it, for nights that a test cannot wait for."""
import calendar

from trace_writer import (CHUNK, DETACHED, END, EXITED, HEADER, HOLDERS, IMAGE, RSS, SOURCE, TraceWriter, number, table, text,
                          zstd_frame)

SIGNALLED, SNAPSHOT_DONE, OOM_KILLED = 3, 12, 15
SNAPSHOT, SNAPSHOT_GROUPS, OVERVIEW = 14, 20, 29
ENDED = 9
SECOND, MINUTE, HOUR = 10 ** 6, 60 * 10 ** 6, 3600 * 10 ** 6
EVENING = calendar.timegm((2026, 12, 28, 18, 0, 0)) * SECOND
LEAKED_SIZE, CACHED_SIZE = 4000, 100


def signed(value):
    return 2 * value if value >= 0 else -2 * value - 1


def with_deltas(rows, *columns):
    return [[signed(value - before[i]) if i in columns else value for i, value in enumerate(row)]
            for before, row in zip([[0] * len(rows[0])] + rows, rows)] if rows else []


class Folder:
    """Times count from EVENING."""

    def __init__(self, path, service="shop.service"):
        self.path, self.service, self.serial = path, service, 0
        path.mkdir()

    def new_path(self, name):
        self.serial += 1
        return self.path / f"watch-{self.serial:06}-{name}.zst"

    def overview(self, start_us, born_us, coarse=(0, 0), processes=()):
        return (text(self.service) + number((EVENING + born_us) // 10000) + number(EVENING + start_us) +
                number(start_us - born_us) + number(0) + b"".join(map(number, coarse)) + number(0) +
                table(with_deltas(processes, 0, 1, 2)) + table([]))

    def begin(self, pid, start_us, born_us=None, coarse=(0, 0)):
        overview = self.overview(start_us, start_us if born_us is None else born_us, coarse)
        return TraceWriter(self.new_path(f"pid{pid}"), "shop --port 80", pid, EVENING + start_us, first=(OVERVIEW, overview))

    def process(self, pid, start_us, length_us, reason=EXITED, detail=1, leak="", steps=60, **beginning):
        """It fills a cache of 20 MB at once, and leaks 400 kB a step in the function `leak`. Without a reason it runs on."""
        writer = self.begin(pid, start_us, **beginning)
        writer.allocate(writer.bucket(["main", ("fill_cache", "cache.c", 7, 0)], CACHED_SIZE), 200000)
        leaking = writer.bucket(["main", (leak, "shop.c", 42, 0)], LEAKED_SIZE) if leak else None
        for step in range(1, steps + 1):
            if leak:
                writer.allocate(leaking, 100)
            writer.end_chunk(length_us // steps, [(1, (30 << 20) + bool(leak) * step * 100 * LEAKED_SIZE)])
        if reason is None:
            return writer.append()
        return writer.finish(reason, detail)

    def fold(self, start_us, count):
        """Workers that run one after another, each for a minute, and leave 1,000 bytes. The last one crashes."""
        ends = [EVENING + start_us + (i + 1) * MINUTE for i in range(count)]
        rows = [[9000, 1, ends[-2], (count - 1) * MINUTE, EXITED + 1, 1, count - 2, 0, 0],
                [9999, 2, ends[-1], MINUTE, SIGNALLED + 1, 11, 0, 0, 1 << 20]]
        writer = TraceWriter(self.new_path(f"folded{count}"), "worker", 9000, EVENING + start_us,
                             first=(OVERVIEW, self.overview(start_us, start_us, processes=rows)))
        bucket = writer.bucket(["main", "start_worker"], 1000)
        for _ in range(count):
            chunk = writer.allocate(bucket, 1)
            writer.end_chunk(MINUTE // 2)
            writer.free(bucket, chunk, 1, ENDED)
            writer.end_chunk(MINUTE // 2)
        writer.finish(EXITED)

    def snapshot(self, pid, time_us, groups, is_approximate=False):
        """A group is the name of a variable, the size of its blocks and their number."""
        records = [
            (HEADER, text("memattach trace") + number(2)), (SOURCE, number(0) + text("heap")),
            (IMAGE, number(0) + number(EVENING + time_us) + number(pid) + number(1) + text("shop\0")),
            (SNAPSHOT, number(2 * is_approximate) + number(0) + table([]) + table([])),
            (SNAPSHOT_GROUPS, number(0) + table([(1, 0, size, count) for _, size, count in groups])),
            (HOLDERS, number(len(groups)) + b"".join(text(name) for name, *_ in groups) +
             table([(0, i + 1) for i in range(len(groups))]) + table([(i + 1, 0) for i in range(len(groups))])),
            (CHUNK, number(1) + table([(RSS, sum(size * count for _, size, count in groups))]) + number(0) + number(0) +
             table([(i, count, size * count) for i, (_, size, count) in enumerate(groups)], 0) + table([])),
            (END, number(SNAPSHOT_DONE) + number(0))]
        self.new_path(f"pid{pid}-snapshot").write_bytes(zstd_frame(b"".join(number(kind) + text(rest) for kind, rest in records)))


def write_night(path, is_approximate=False):
    """Killed at 21:00, 00:00 and 03:00, unwatched from 22:00 to 22:30, and still running at 03:10."""
    folder = Folder(path)
    folder.process(101, 0, 3 * HOUR, OOM_KILLED, 0, "remember")
    folder.process(102, 3 * HOUR + 6 * SECOND, HOUR - 6 * SECOND, DETACHED, 0, "remember")
    folder.process(102, 4 * HOUR + 30 * MINUTE, 90 * MINUTE, OOM_KILLED, 0, "remember", born_us=3 * HOUR + 6 * SECOND)
    folder.snapshot(102, 5 * HOUR, [("older_sessions", LEAKED_SIZE + 8, 8000)])
    folder.process(103, 6 * HOUR + 6 * SECOND, 3 * HOUR - 6 * SECOND, OOM_KILLED, 0, "remember")
    folder.snapshot(103, 8 * HOUR + 42 * MINUTE, [("sessions", LEAKED_SIZE + 8, 5400), ("cache", CACHED_SIZE + 4, 200000)],
                    is_approximate)
    folder.process(104, 9 * HOUR, 10 * MINUTE, None, steps=5)
    return folder
