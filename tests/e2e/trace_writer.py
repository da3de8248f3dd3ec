"""Writes traces as memattach-trace(5) describes them, for recordings that would take a real program hours."""
import random

HEAP, POOL = 0, 16
NATIVE, SCRIPT, GROUP = range(3)
FREE, EXEC, LOST = 0, 2, 5
RSS, LOST_EVENTS, SCANNED, MAPPING_BUCKET = 1, 2, 4, 7
SCANNED_RSS, ALLOCATOR, ANONYMOUS, OWN_MAPPINGS, SURVIVING, V8, JVM = 32, 34, 35, 43, 44, 45, 46
HEADER, IMAGE, SOURCE, MODULE, FRAMES, SYMBOLS, STACKS, THREAD, BUCKETS, CHUNK, END, MARK, NOTE = range(1, 14)
HOLDERS = 28
DETACHED, EXITED = 0, 2


def number(value):
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7f | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def text(value):
    value = value.encode(errors="surrogateescape") if isinstance(value, str) else value
    return number(len(value)) + value


def table(rows, delta_column=None):
    columns = [list(column) for column in zip(*rows)]
    if columns and delta_column is not None:
        values = columns[delta_column]
        columns[delta_column] = [2 * (b - a) if b >= a else 2 * (a - b) - 1 for a, b in zip([0] + values, values)]
    return number(len(rows)) + number(len(columns)) + b"".join(text(b"".join(map(number, column))) for column in columns)


def zstd_frame(content):
    """Of blocks that are stored as they are."""
    size = 1 << 17
    blocks = [content[at:at + size] for at in range(0, len(content), size)]
    return b"\x28\xb5\x2f\xfd\x00\x38" + b"".join(
        (len(block) << 3 | (i == len(blocks) - 1)).to_bytes(3, "little") + block for i, block in enumerate(blocks))


class TraceWriter:
    """A frame is a function's name, or (name, file, line, kind)."""

    def __init__(self, path, command="server", pid=100, start_us=10 ** 15, sample_interval=0, module="/opt/server",
                 first=None):
        """`first` is the type and the payload of a record that follows the header."""
        self.path, self.pending = path, []
        self.frames, self.stacks, self.buckets, self.unnamed = {}, {}, [], []
        self.new = {FRAMES: [], STACKS: [], BUCKETS: []}
        self.chunk_count, self.time_us, self.rows = 0, 0, {}
        self.add(HEADER, text("memattach trace") + number(1))
        if first:
            self.add(*first)
        self.add(IMAGE, number(0) + number(start_us) + number(pid) + number(1) + text(command + "\0") + number(sample_interval))
        self.add(MODULE, text(module) + text(""))
        self.add_source(HEAP, "heap")
        self.end_chunk(0)
        path.write_bytes(self.take_frame())

    def add(self, kind, payload):
        self.pending.append(number(kind) + text(payload))

    def add_source(self, source, name):
        self.add(SOURCE, number(source) + text(name))

    def remark(self, kind, words):
        self.add(kind, number(self.time_us) + text(words))

    def frame_id(self, frame):
        if frame not in self.frames:
            name, file, line, kind = (frame, "server.c", 10 + len(self.frames), NATIVE) if isinstance(frame, str) else frame
            self.frames[frame] = 3 + len(self.frames)
            self.new[FRAMES].append((int(kind == NATIVE), 16 * self.frames[frame], kind))
            self.unnamed.append((self.frames[frame], name, file, line))
        return self.frames[frame]

    def bucket(self, stack, size, source=HEAP, group=None):
        """`stack` starts with the outermost frame."""
        parent = 0
        for frame in map(self.frame_id, stack):
            if (parent, frame) not in self.stacks:
                self.stacks[parent, frame] = 3 + len(self.stacks)
                self.new[STACKS].append((self.stacks[parent, frame] - parent, frame))
            parent = self.stacks[parent, frame]
        self.new[BUCKETS].append((parent, 0, size.bit_length(), source, 0, self.frame_id((group, "", 0, GROUP)) if group else 0))
        self.buckets.append((source, size))
        return len(self.buckets) - 1

    def row(self, bucket):
        return self.rows.setdefault(self.buckets[bucket][0], {}).setdefault(bucket, {"count": 0, "frees": {}})

    def allocate(self, bucket, count):
        """Returns the chunk of their allocation."""
        self.row(bucket)["count"] += count
        return self.chunk_count

    def free(self, bucket, allocated_in, count, reason=FREE):
        frees, key = self.row(bucket)["frees"], (self.chunk_count - allocated_in, reason)
        frees[key] = frees.get(key, 0) + count

    def add_symbols(self):
        texts = [words for _, name, file, _ in self.unnamed for words in (name, file)]
        rows = [(frame, 2 * i + 1, 2 * i + 2, line) for i, (frame, _, _, line) in enumerate(self.unnamed)]
        self.add(SYMBOLS, number(len(texts)) + b"".join(map(text, texts)) + table(rows, 0))
        self.unnamed = []

    def end_chunk(self, length_us=250000, metrics=(), with_symbols=True):
        for kind, delta_column in ((FRAMES, 1), (STACKS, None), (BUCKETS, 0)):
            if self.new[kind]:
                self.add(kind, table(self.new[kind], delta_column))
                self.new[kind] = []
        if with_symbols and self.unnamed:
            self.add_symbols()
        self.time_us += length_us
        payload = number(self.time_us) + table([(RSS, 8 << 20), *metrics])
        for source, rows in self.rows.items():
            allocs, frees = [], []
            for bucket, row in rows.items():
                size = self.buckets[bucket][1]
                for (age, reason), count in row["frees"].items():
                    stored, lifetime = count if age else row["count"] - count, age * length_us + bucket % 97
                    temporary = count // 2 if (age, reason) == (0, FREE) else 0
                    frees.append((len(allocs), age, reason, 0, stored, stored * size, temporary,
                                  lifetime, (count - 1) * lifetime))
                allocs.append((bucket, row["count"], row["count"] * size))
            payload += number(source) + number(0) + table(allocs, 0) + table(frees, 0)
        self.add(CHUNK, payload)
        self.chunk_count, self.rows = self.chunk_count + 1, {}

    def churn(self, buckets, chunk_count, rows_per_chunk, seed):
        """Allocates at random, and frees blocks of any age. Returns the rest as (bucket, chunk, count)."""
        chance, held = random.Random(seed), []
        for _ in range(chunk_count):
            for bucket in chance.sample(buckets, rows_per_chunk):
                count = chance.randint(1, 20)
                held.append((bucket, self.allocate(bucket, count), count))
            for _ in range(min(chance.randint(0, rows_per_chunk * 7 // 4), len(held))):
                at = chance.randrange(len(held))
                held[at], held[-1] = held[-1], held[at]
                self.free(*held.pop(), EXEC if chance.random() < 0.02 else FREE)
            self.end_chunk(chance.randint(200000, 300000))
        return held

    def add_holders(self, rows, size):
        """A row is (path, bucket or None, the end of the chunk that allocated its blocks, their number)."""
        texts, paths, holders = {}, {(): 0}, {}
        for path, *_ in rows:
            for length, step in enumerate(path, 1):
                texts.setdefault(step, len(texts) + 1)
                paths.setdefault(path[:length], len(paths))
            holders.setdefault(path, len(holders) + 1)
        self.add(HOLDERS, number(len(texts)) + b"".join(map(text, texts)) +
                 table([(paths[path[:-1]], texts[path[-1]]) for path in paths if path]) +
                 table([(paths[path], 0) for path in holders]) +
                 table(sorted((holders[path], 0 if bucket is None else bucket + 1, end_us, 0, count, count * size)
                              for path, bucket, end_us, count in rows), 2))

    def take_frame(self):
        content, self.pending = b"".join(self.pending), []
        return zstd_frame(content)

    def append(self, frame=None):
        with open(self.path, "ab") as file:
            file.write(frame or self.take_frame())

    def finish(self, reason=DETACHED, detail=0):
        self.add(END, number(reason) + number(detail))
        self.append()
        return self.path
