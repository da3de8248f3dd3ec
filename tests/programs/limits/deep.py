"""deep.py LEVELS python|native: leaks a block in libc, below that many calls, which go through C if they are native."""
import ctypes
import sys
import threading

STRDUP, TEXT = ctypes.CDLL(None).strdup, b"x" * 999999


def innermost():
    STRDUP(TEXT)


def descend(level):
    if not level:
        innermost()
    elif sys.argv[2] == "native":
        sorted([level - 1], key=descend)
    else:
        descend(level - 1)


sys.setrecursionlimit(100000)
threading.stack_size(64 << 20)
input("ready\n")
thread = threading.Thread(target=descend, args=[int(sys.argv[1])])
thread.start()
thread.join()
input("done\n")
