"""The program and the written trace that the tests of --holders share with those of the page."""
from harness import TOP, program
from trace_writer import TraceWriter

HOSTILE = "</script><img src=x>\x1b[2J"


def write_growing(path, filler=20, scale=1):
    """`remember` grows under two holders, and `warm_up` fills a cache and many small holders."""
    writer, rows = TraceWriter(path), []
    remember, warm_up = (writer.bucket(["main", name], 1000) for name in ("remember", "warm_up"))
    sessions, history, cache = ("server", "sessions", "[*]"), ("server", "sessions", "[*]", "history"), ("cache", HOSTILE)
    writer.allocate(warm_up, 5000 + filler)
    writer.end_chunk()
    rows += [(cache, warm_up, writer.time_us, 5000), (cache, None, 0, 700)]
    rows += [((f"small_{i // 100}", f"member_{i}"), warm_up, writer.time_us, 1) for i in range(filler)]
    for _ in range(60):
        writer.allocate(remember, 400 * scale)
        writer.end_chunk()
        rows += [(history, remember, writer.time_us, 300 * scale), (sessions, remember, writer.time_us, 100 * scale)]
    writer.add_holders(rows, 1000)
    return writer.finish()


def held_at_end(flags=""):
    return program("programs/held_at_end.c", f"gcc -O2 -g -pthread -I{TOP}/share/include {flags}")
