"""Has blocks of malloc that objects own, that only a small object points to, and that are lost, and some garbage."""
import ctypes
import gc
import os
import sys

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p


class Cycle:
    def __init__(self):
        self.me, self.content = self, bytes(600)


def wait(word):
    print(word, flush=True)
    sys.stdin.readline()


def work():
    global journal, interned, handles
    journal = bytearray(3000000)
    interned = [sys.intern(f"{number:200}") for number in range(1000)]
    handles = [ctypes.c_void_p(libc.malloc(7000)) for _ in range(100)]
    # These objects' freed blocks still have the addresses.
    dropped = [ctypes.c_void_p(libc.malloc(9000)) for _ in range(100)]
    dropped.clear()
    for _ in range(1000):
        Cycle()


gc.disable()
wait("ready")
work()
wait("done")
os._exit(0)
