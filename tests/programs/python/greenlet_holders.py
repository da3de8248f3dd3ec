"""Suspends greenlets whose variables have data, two calls deep."""
import sys

import greenlet


def wait(word):
    print(word, flush=True)
    sys.stdin.readline()


def pause():
    greenlet.getcurrent().parent.switch()


def job(size=50000):
    request_body = bytes(size)
    pause()
    return request_body


def work():
    global jobs
    jobs = [greenlet.greenlet(job) for _ in range(100)]
    for each in jobs:
        each.switch()


wait("ready")
work()
wait("done")
