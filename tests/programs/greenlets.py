"""Greenlets that start and go on at many depths, so that other tasks' words lie above their frames."""
import sys

import greenlet

kept, main = [], greenlet.getcurrent()


def keep_in_task():
    while True:
        kept.append(bytes(3000))
        main.switch()


def below(depth, action):
    return list(map(below, [depth - 1], [action])) if depth else action()


print("ready", flush=True)
sys.stdin.readline()
tasks = [greenlet.greenlet(keep_in_task) for _ in range(40)]
for turn in range(20):
    for number, task in enumerate(tasks):
        below((number + turn) % 11, task.switch)
print("done", flush=True)
sys.stdin.readline()
