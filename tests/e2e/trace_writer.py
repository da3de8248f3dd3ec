"""Writes traces as memattach-trace(5) describes them, for courses that would take a real program hours."""
import random

HEAP, POOL = 0, 16
NATIVE, SCRIPT, GROUP = range(3)
FREE, EXEC, LOST = 0, 2, 5
RSS, LOST_EVENTS, SCANNED = 1, 2, 4
HEADER, IMAGE, SOURCE, MODULE, FRAMES, SYMBOLS, STACKS, THREAD, ORIGINS, CHUNK, END, MARK, NOTE = range(1, 14)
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

    def __init__(self, path, command="server", pid=100, start_us=10 ** 15):
        self.path, self.pending = path, []
        self.frames, self.stacks, self.origins, self.unnamed = {}, {}, [], []
        self.new = {FRAMES: [], STACKS: [], ORIGINS: []}
        self.chunk_count, self.time_us, self.rows = 0, 0, {}
        self.add(HEADER, text("memattach trace") + number(1))
        self.add(IMAGE, number(0) + number(start_us) + number(pid) + number(1) + text(command + "\0"))
        self.add(MODULE, text("/opt/server") + text(""))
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

    def origin(self, stack, size, source=HEAP, group=None):
        """`stack` starts with the outermost frame."""
        parent = 0
        for frame in map(self.frame_id, stack):
            if (parent, frame) not in self.stacks:
                self.stacks[parent, frame] = 3 + len(self.stacks)
                self.new[STACKS].append((self.stacks[parent, frame] - parent, frame))
            parent = self.stacks[parent, frame]
        self.new[ORIGINS].append((parent, 0, size.bit_length(), source, 0, self.frame_id((group, "", 0, GROUP)) if group else 0))
        self.origins.append((source, size))
        return len(self.origins) - 1

    def row(self, origin):
        return self.rows.setdefault(self.origins[origin][0], {}).setdefault(origin, {"count": 0, "deaths": {}})

    def allocate(self, origin, count):
        """Returns the chunk of their birth."""
        self.row(origin)["count"] += count
        return self.chunk_count

    def release(self, origin, born, count, manner=FREE):
        deaths, key = self.row(origin)["deaths"], (self.chunk_count - born, manner)
        deaths[key] = deaths.get(key, 0) + count

    def add_symbols(self):
        texts = [words for _, name, file, _ in self.unnamed for words in (name, file)]
        rows = [(frame, 2 * i + 1, 2 * i + 2, line) for i, (frame, _, _, line) in enumerate(self.unnamed)]
        self.add(SYMBOLS, number(len(texts)) + b"".join(map(text, texts)) + table(rows, 0))
        self.unnamed = []

    def end_chunk(self, length_us=250000, readings=(), with_symbols=True):
        for kind, delta_column in ((FRAMES, 1), (STACKS, None), (ORIGINS, 0)):
            if self.new[kind]:
                self.add(kind, table(self.new[kind], delta_column))
                self.new[kind] = []
        if with_symbols and self.unnamed:
            self.add_symbols()
        self.time_us += length_us
        payload = number(self.time_us) + table([(RSS, 8 << 20), *readings])
        for source, rows in self.rows.items():
            births, deaths = [], []
            for origin, row in rows.items():
                size = self.origins[origin][1]
                for (age, manner), count in row["deaths"].items():
                    stored, lifetime = count if age else row["count"] - count, age * length_us + origin % 97
                    temporary = count // 2 if (age, manner) == (0, FREE) else 0
                    deaths.append((len(births), age, manner, 0, stored, stored * size, temporary,
                                   lifetime, (count - 1) * lifetime))
                births.append((origin, row["count"], row["count"] * size))
            payload += number(source) + number(0) + table(births, 0) + table(deaths, 0)
        self.add(CHUNK, payload)
        self.chunk_count, self.rows = self.chunk_count + 1, {}

    def churn(self, origins, chunk_count, rows_per_chunk, seed):
        """Allocates at random, and frees blocks of any age. Returns what is left, as (origin, birth, count)."""
        chance, held = random.Random(seed), []
        for _ in range(chunk_count):
            for origin in chance.sample(origins, rows_per_chunk):
                count = chance.randint(1, 20)
                held.append((origin, self.allocate(origin, count), count))
            for _ in range(min(chance.randint(0, rows_per_chunk * 7 // 4), len(held))):
                at = chance.randrange(len(held))
                held[at], held[-1] = held[-1], held[at]
                self.release(*held.pop(), EXEC if chance.random() < 0.02 else FREE)
            self.end_chunk(chance.randint(200000, 300000))
        return held

    def take_frame(self):
        content, self.pending = b"".join(self.pending), []
        return zstd_frame(content)

    def append(self, frame=None):
        with open(self.path, "ab") as file:
            file.write(frame or self.take_frame())

    def finish(self, reason=DETACHED):
        self.add(END, number(reason) + number(0))
        self.append()
        return self.path
