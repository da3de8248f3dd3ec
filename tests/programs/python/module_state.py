# A global, an attribute, a closure's variable and a decorator's cache each keep bytes objects. Keys are data.
# expect: seen_requests 20330000..23000000
# expect: pending_rows 13300000..15500000
# expect: captured_pages 4033000..4200000
# expect: render_label 2066000..2600000
import functools
import os
import sys

seen_requests = {}


class Exporter:
    def __init__(self):
        self.pending_rows = []


def make_collector():
    captured_pages = []
    return lambda size: captured_pages.append(b"p" * size)


@functools.lru_cache(maxsize=None)
def render_label(number, size=1000):
    return b"l" * size


def wait(word):
    print(word, flush=True)
    sys.stdin.readline()


def work(small=100, large=2000):
    for i in range(10000):
        seen_requests[f"customer_{5512}_{i}"] = b"x" * large
    for i in range(100000):
        exporter.pending_rows.append(b"y" * small)
    for i in range(1000):
        collect(4000)
    for i in range(2000):
        render_label(i)


exporter, collect = Exporter(), make_collector()
wait("ready")
work()
wait("done")
os._exit(0)
