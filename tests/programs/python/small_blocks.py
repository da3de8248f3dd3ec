"""Fills and frees arenas and pools, and prints what Python's allocator says of itself."""
import os
import re
import sys
import tempfile


def wait(word):
    print(word, flush=True)
    sys.stdin.readline()


def statistic(text, name):
    return re.search(rf"{name} += +([\d,]+)", text)[1].replace(",", "")


def count(file):
    file.seek(0)
    sys._debugmallocstats()
    file.seek(0)
    text = file.read()
    return f"arenas={statistic(text, 'arenas allocated current')} used={statistic(text, 'bytes in allocated blocks')}"


wait("ready")
kept = [bytes(number % 470) for number in range(100000)]
del kept[20000:60000], kept[::3]
with tempfile.TemporaryFile("w+") as errors:
    os.dup2(errors.fileno(), 2)
    count(errors)  # compiles the patterns
    print(count(errors))
wait("done")
