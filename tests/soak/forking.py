"""The Python program of the soak: an asyncio loop, beside a thread that forks a child for each digest."""
import asyncio
import importlib
import multiprocessing
import os
import queue
import sys
import threading

HUNG_AFTER_S = 30


def say(line):
    # Unlike print(), this holds no lock that a fork or the end of the program could find taken.
    os.write(1, f"{line}\n".encode())


def send_digest(size, connection):
    # The parent has not imported this, so the child needs the dynamic loader.
    connection.send(importlib.import_module("hashlib").sha256(b"x" * size).hexdigest())


def digest_in_child(size):
    context = multiprocessing.get_context("fork")
    receiving, sending = context.Pipe(duplex=False)
    with receiving, sending:
        child = context.Process(target=send_digest, args=(size, sending), daemon=True)
        child.start()
        child.join(HUNG_AFTER_S)
        return receiving.recv() if child.exitcode == 0 else f"the child's exit code is {child.exitcode}"


def answer_digests(sizes):
    while True:
        say(digest_in_child(sizes.get()))


async def serve():
    lines, sizes = asyncio.StreamReader(), queue.SimpleQueue()
    threading.Thread(target=answer_digests, args=(sizes,), daemon=True).start()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    say("ready")
    async for line in lines:
        name, number = line.split()
        if name == b"sleep":
            say(await asyncio.sleep(int(number) / 1000, "slept"))
        else:
            sizes.put(int(number))


if __name__ == "__main__":
    asyncio.run(serve())
