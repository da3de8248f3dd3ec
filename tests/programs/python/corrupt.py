"""Gives a list a length that its array does not have."""
import ctypes
import gc
import sys


def wait(word):
    print(word, flush=True)
    sys.stdin.readline()


def work():
    global intact, broken
    intact, broken = [bytes(1000) for _ in range(1000)], [1, 2, 3]
    ctypes.c_ssize_t.from_address(id(broken) + 16).value = 1 << 60


gc.disable()
wait("ready")
work()
wait("done")
