"""Answers each command with the addresses of its allocator's functions."""
import ctypes
import sys
import tracemalloc

kept = []


def keep(size=100):
    kept.extend(b"x" * size for _ in range(1000))  # @keep


def allocators():
    words = (ctypes.c_size_t * 5)()
    for domain in range(3):
        ctypes.pythonapi.PyMem_GetAllocator(domain, words)
        yield from words
    yield ctypes.c_size_t.from_address(id(type(keep.__code__)) + 48).value  # tp_dealloc


print("ready", flush=True)
for command in sys.stdin:
    {"start": tracemalloc.start, "stop": tracemalloc.stop, "keep": keep, "show": int, "": sys.exit}[command.strip()]()
    print(*allocators(), "done", flush=True)
