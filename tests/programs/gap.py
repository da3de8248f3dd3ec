"""Runs a function for the first time while the reader is stopped, and then again."""
import sys

kept = []


def first_seen_in_gap():
    kept.append(bytes(1000000))


def step(word):
    print(word, flush=True)
    sys.stdin.readline()


step("ready")
for flood in (50000, 0):
    for _ in range(flood):
        bytes(1000)
    first_seen_in_gap()
    step("done")
