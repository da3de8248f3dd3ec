"""Waits as the programs in tests/cases do."""
import os
import sys


def between_waits(work):
    print("ready", flush=True)
    sys.stdin.readline()
    work()
    print("done", flush=True)
    sys.stdin.readline()
    os._exit(0)
