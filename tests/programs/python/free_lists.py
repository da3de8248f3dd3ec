"""Answers each line with a number for each kind of object, which is odd if the dead ones have gone to a free list."""
import sys

COUNT = 60


def is_recycled(make):
    kept = [make() for _ in range(5 * COUNT)]
    blocks = sys.getallocatedblocks()
    for _ in range(COUNT):
        kept.pop()
    return blocks - sys.getallocatedblocks() < COUNT / 2


print("ready", flush=True)
for line in sys.stdin:
    makers = [lambda: len(line) / 3, lambda: [], lambda: (line, line), lambda: {"a": line}]
    print(*(2 * number + is_recycled(make) for number, make in enumerate(makers)), "done", flush=True)
