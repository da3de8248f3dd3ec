"""Keeps one object of a known size at the end of each kind of call."""
import asyncio
import ctypes
import sys
import threading

from waiting import between_waits

KEPT = []
LIBC = ctypes.CDLL(None)


def keep(size):
    KEPT.append(b"x" * size)  # @keep


def numbers():
    yield keep(1_100_000)  # @yield


async def handler():
    await asyncio.sleep(0)
    keep(1_200_000)  # @handler


def dive(depth):
    return dive(depth - 1) if depth else keep(1_300_000)  # @dive


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
def compare(left, right):
    keep(1_400_000)  # @compare
    return 0


class Größe:
    def __init__(self):
        keep(1_500_000)  # @init


def work():
    list(numbers())  # @list
    asyncio.run(handler())
    dive(1500)
    LIBC.qsort(ctypes.create_string_buffer(2), 2, 1, compare)  # @qsort
    Größe()  # @new
    thread = threading.Thread(target=keep, args=(1_600_000,))
    thread.start()
    thread.join()
    LIBC.malloc(1_700_000)  # @malloc
    exec(compile("keep(1_800_000)", "/données/模板/🐍.py", "exec"))
    # Each of these is freed at once, and the next gets its address.
    for number in range(300):
        exec(compile("\n" * number + "keep(1000 + number)", f"snippet{number % 7}.py", "exec"))


sys.setrecursionlimit(5000)
between_waits(work)
